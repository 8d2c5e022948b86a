// Warns of a rank that uses another GPU than it should: device 0 alone, or one that it has
// chosen by rewriting its visible list.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// The process has begun to use the GPU at this PCI address, which is its device `ordinal`.
void note_gpu(const Record& record, std::string_view pci, int ordinal);

// Whether this rank has used only device 0 of an unchanged visible list. A program that ignores its
// rank does that in every rank, and so piles them all onto one GPU.
bool has_used_only_device_0();

// A rank can no longer reach its own GPU. It gets one warning.
void warn_of_lost_gpu(const Record& record, std::string_view pci, std::string_view cure);

// Gives the warning that `note_gpu` has put off, if it is due. Cheap enough for any hook.
void check_pile_up();

void forget_usage_after_fork();

} // namespace gpubind
