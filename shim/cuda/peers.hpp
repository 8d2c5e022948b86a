// Lazy peer access. Each directed pair of contexts is off, lazy (enabled by the shim for a copy),
// explicit (enabled by the program) or deferred (promised to the program, not yet enabled). The
// program cannot tell lazy from off.
#pragma once

#include "cuda/api.hpp"

namespace gpubind {

// Before a copy between two contexts. Once the pair is settled, this takes no lock.
void prepare_pair(cuda::Context a, cuda::Context b, cuda::Stream stream);

// The program's own calls; `real` is what they would have reached.
cuda::Result enable_peer(cuda::Result (*real)(cuda::Context, unsigned), cuda::Context peer,
                         unsigned flags);
cuda::Result disable_peer(cuda::Result (*real)(cuda::Context), cuda::Context peer);

// Calls that may end a context, and with it its pairs.
cuda::Result destroy_context(cuda::Result (*real)(cuda::Context), cuda::Context context);
cuda::Result release_primary(cuda::Result (*real)(cuda::Device), cuda::Device device);
cuda::Result reset_primary(cuda::Result (*real)(cuda::Device), cuda::Device device);

void forget_peers_after_fork();

} // namespace gpubind
