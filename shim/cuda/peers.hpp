// Lazy peer access. Each direction between two contexts is off, lazy (enabled by the shim for
// copies), enabled by the program, or deferred (promised to the program, and not yet enabled). The
// program cannot tell lazy from off.
//
// Enabling a direction maps all the peer's memory, and slows every later allocation. So it becomes
// lazy only once enough bytes have been copied that way, and only if it passes a test copy. A pair
// that the program has enabled or disabled itself, in either direction, is left to the program.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Before a copy of `size` bytes between two contexts. It takes a lock only if there is something to
// enable.
void prepare_copy(cuda::Context from, cuda::Context to, size_t size, cuda::Stream stream);

// After every copy, whether it was prepared or not.
cuda::Result after_copy(cuda::Result result);

// The program's own calls; `real` is what they would have reached.
cuda::Result enable_peer(cuda::Result (*real)(cuda::Context, unsigned), cuda::Context peer,
                         unsigned flags);
cuda::Result disable_peer(cuda::Result (*real)(cuda::Context), cuda::Context peer);

// Around a call that may end a context, and with it its pairs.
void before_end(cuda::Context context);
void after_end(cuda::Context context, bool ended);

// A new context has this address.
void forget_context(cuda::Context context);

// Whether any context has been part of a pair.
bool knows_contexts();

// Whether this thread has come back into a hook from one of the calls above.
bool is_inside_peers();

void forget_peers_after_fork();

} // namespace gpubind
