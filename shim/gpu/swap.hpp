// Tells ranks that have swapped GPUs from ranks that pile onto one.
//
// A rank cannot see that by itself: to rank 1, a reversed order and a program that always opens
// device 0 look the same. So a rank that opens another GPU than its own says so, by holding the
// abstract socket name `gpubind/visitor/UID/JOB/THAT-GPU` for as long as it lives.
#pragma once

#include <string_view>

namespace gpubind {

// Says that this rank uses the GPU at `pci`, which is not its own.
void announce_visit(std::string_view pci);

// Whether another rank has come to the first of this one's `gpus`. `waits`: it gives it a moment.
bool has_visitor(std::string_view gpus, bool waits = false);

} // namespace gpubind
