// How a new program learns which CPUs its parent had before it followed its GPU.
//
// This is the one piece of state that gpubind keeps in a resource limit. A child of vfork or
// posix_spawn runs no fork handler, so it must be told by something that it inherits. A variable
// would not do: setenv is unsafe beside threads, and Python starts children from a copy of the
// environment made long before. Python closes descriptors, too. Nor can the child go by its mask,
// which is the same as `numactl --cpunodebind` gives. So the note is kept in a soft limit that was
// unlimited, as a number so large that it still limits nothing.
#pragma once

#include "common/index_set.hpp"

namespace gpubind {

struct Origin {
  CpuSet cpus;                 // the mask before the process moved
  CpuSet current;              // empty: it has not moved
  bool children_stay = false;  // it is a worker or a rank
  bool has_our_policy = false; // its memory policy goes with `current`
};

// `pool` is that of the process's record. Returns false if no limit is free, or if the origin has
// no short description: the process must then stay where it is.
bool publish_origin(const Origin& origin, const CpuSet& pool);

// Whether a parent has left a note. This is all that most processes pay.
bool has_origin();

// Returns false if somebody has chosen another mask since the note was written.
bool read_origin(Origin& origin, Variables variables);

void forget_published_origin();

} // namespace gpubind
