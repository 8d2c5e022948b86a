// Recognizes the libraries that must bypass the shim and get CUDA's own functions, because they
// intercept or probe CUDA themselves.
//
// UCX, for example, rewrites the machine code of the functions that it looks up, and must patch the
// driver's code and not a hook. UCX and the MPI libraries also take a current context as a sign
// that the program uses a GPU, so their probes must not make the shim lend a context (see
// cuda/default_device.hpp).
#pragma once

namespace gpubind {

// Returns whether the code at `address` belongs to such a library, or to another preloaded library
// that wraps dlsym.
bool must_bypass_shim(const void* address);

// Returns whether `must_bypass_shim` has ever returned true. If so, a library holds a driver
// function whose calls the shim does not see, and may have created something in a context with it.
bool has_bypassing_library();

} // namespace gpubind
