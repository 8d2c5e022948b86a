// Takes a process's memory to the NUMA nodes of its new CPUs.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Leaves alone what is shared with another process or has a memory policy of its own. Does
// nothing where the kernel forbids it, or where it would take more than a few seconds.
void move_pages_next_to(const CpuSet& cpus);

// For the calling thread and those that it starts. A policy also spares them the kernel's NUMA
// balancing.
void prefer_nodes_of(const CpuSet& cpus);

// Drops the calling thread's memory policy, if it is the preference that the record has set.
void drop_preference(const Record& record);

// The same, only if somebody has pinned the thread outside the record's CPUs. Its pages would
// otherwise all be far from it.
void drop_preference_if_pinned_elsewhere(const Record& record);

// Adds each allowed node to `near` if it has one of the CPUs, and otherwise to `far`. A node with
// no CPUs is neither: it is a GPU's memory or a slow tier, where pages lie on purpose.
void sort_nodes(const CpuSet& cpus, NodeSet& near, NodeSet& far, std::span<char> buffer);

} // namespace gpubind
