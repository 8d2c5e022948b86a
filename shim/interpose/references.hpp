// Gives a program's own symbols back to it.
//
// A preload's exports win every lookup of their names. That is wrong where the name means something
// else: a variable `cuInit` that a loader such as cuew or volk fills in, a weak reference that asks
// whether CUDA is there, or a library's private function. It is also wrong for the libraries of
// neighbours.hpp. Such references are bound again, to what they would have been without the shim.
#pragma once

#include "interpose/backend.hpp"
#include "interpose/elf.hpp"

namespace gpubind {

GPUBIND_EARLY bool is_in_shim(const void* address);

// After the object has been relocated, and before its constructors run.
void mend_references(const Object& object);

} // namespace gpubind
