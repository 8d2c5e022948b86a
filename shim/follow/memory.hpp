// Moves the pages of this process to the NUMA nodes of its new CPUs, and sets its memory policy.
#pragma once

#include "common/record.hpp"

namespace gpubind {

// Moves the process's pages to the NUMA nodes of `cpus`. It leaves out pages that are shared with
// another process, and mappings that have a memory policy of their own. It does nothing if the
// kernel forbids the move, or if there is so much memory that it would take more than a few
// seconds.
void move_pages_next_to(const CpuSet& cpus);

// Makes the calling thread, and the threads that it starts later, prefer the NUMA nodes of `cpus`.
// Having a policy also exempts them from the kernel's automatic NUMA balancing.
void prefer_nodes_of(const CpuSet& cpus);

// Clears the calling thread's memory policy if it is still the preference that gpubind set
// according to the record.
void drop_preference(const Record& record);

// Calls `drop_preference` if someone has pinned the thread outside the record's CPUs. The thread
// would otherwise go on allocating all its pages next to the CPUs that it has left.
void drop_preference_if_pinned_elsewhere(const Record& record);

// Adds each NUMA node that the process may use to `near` if the node has one of `cpus`, and
// otherwise to `far`. A node without CPUs goes into neither set: it is a GPU's memory or a slower
// kind of memory, and pages are put there on purpose. `buffer` is scratch space for reading sysfs.
void sort_nodes(const CpuSet& cpus, NodeSet& near, NodeSet& far, std::span<char> buffer);

} // namespace gpubind
