// Warns when a rank does not use the GPU that was planned for it. There are two cases: the rank
// uses only device 0, so that all the ranks may pile up on one GPU, or it can no longer see its own
// GPU, usually because it has rewritten its visible list.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Call this when the process starts to use the GPU at the PCI address `pci`, which it knows as
// device `ordinal`. If that looks like a pile-up, this schedules a warning for a few seconds later.
void note_gpu(const Record& record, std::string_view pci, int ordinal);

// Returns whether this rank has used only device 0 of an unchanged visible list. A program that
// ignores its rank does that in every rank, so that all the ranks end up on one GPU.
bool has_used_only_device_0();

// Warns, once in a process, that the rank is on the GPU at `pci` and cannot reach its planned GPU.
// `cure` tells the user what to do. Under --strict this ends the process.
void warn_of_lost_gpu(const Record& record, std::string_view pci, std::string_view cure);

// Prints the warning that `note_gpu` has scheduled, if it is due. The shim has no thread or timer
// for this, so hooks call this function, which is cheap enough for any of them.
void check_pile_up();

// Cancels the scheduled warning in the child of a fork, so that only the parent prints it.
void forget_usage_after_fork();

} // namespace gpubind
