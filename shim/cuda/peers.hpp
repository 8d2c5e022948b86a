// Lazy peer access. Each directed pair of contexts is off, lazy (enabled by the shim for a copy),
// explicit (enabled by the program) or deferred (promised to the program, not yet enabled). The
// program cannot tell lazy from off. No pair becomes lazy unless its devices pass a test copy,
// and none once the program has disabled it.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Before a copy between two contexts. Once the pair is settled, this takes no lock.
void prepare_pair(cuda::Context a, cuda::Context b, cuda::Stream stream);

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
