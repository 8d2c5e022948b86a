// Repairs the symbol references that the dynamic loader has wrongly bound to the shim.
//
// A preloaded library comes first in the search order, so the loader binds every reference to a
// name such as `cuInit` to the shim's export. That is wrong in these cases:
// - The name is a variable. Loaders such as cuew and volk keep function pointers in variables that
//   are named after the functions, and would write into the shim's code.
// - The reference is weak, and the program tests it to learn whether CUDA is there. It must be null
//   if there is no real definition.
// - A library has an unrelated function of the same name.
// - The reference is in a library that must bypass the shim (see bypass.hpp).
//
// So the shim goes through the relocations of each object, and binds such references a second time,
// to what they would have pointed to without the shim.
#pragma once

#include "interpose/backend.hpp"
#include "interpose/elf.hpp"

namespace gpubind {

// Returns whether the address lies in the shim's code.
GPUBIND_EARLY bool is_in_shim(const void* address);

// Binds the wrong references of `object` again. Call it after the loader has relocated the object,
// and before the object's constructors run.
void rebind_references(const Object& object);

} // namespace gpubind
