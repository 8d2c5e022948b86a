// The libraries that interpose or probe CUDA themselves, and so must meet it as it is without the
// shim. UCX rewrites the machine code of the functions that it looks up. It and the MPI libraries
// take a current context to mean that the program uses a GPU.
#pragma once

namespace gpubind {

// Whether the code at `address` is such a library's.
bool must_bypass_shim(const void* address);

// Whether one of them has got a function past the shim, and may have made something with it.
bool has_bypassing_library();

} // namespace gpubind
