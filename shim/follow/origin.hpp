// How a new program learns that its mask is only borrowed from a parent that followed its GPU.
//
// A variable would not do: setenv is unsafe beside threads, and Python starts children from a copy
// of the environment made long before. A descriptor could be noticed or closed. What every child
// and every exec inherits is the resource limits, so the note is kept in a soft limit that was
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
