// Enables peer access between GPUs when a program's copies would gain from it. Without peer access,
// the driver stages a copy between two GPUs through host memory. With it, the copy is direct.
//
// Peer access goes in one direction, from one context to another. Each direction is in one of four
// states:
// - Off.
// - Lazy: the shim has enabled it for the program's copies. The program's own calls to enable or
//   disable it return the same as if it were off.
// - Enabled by the program.
// - Deferred: under `--peer defer`, the program has asked for it and was told that it succeeded,
//   but the shim enables it only at the first copy.
//
// Enabling a direction maps all the peer's memory, and slows down every later allocation. So the
// shim waits until enough bytes have been copied that way. Once the program has enabled or disabled
// either direction between two GPUs itself, the shim leaves that pair to the program.
//
// An IOMMU, or PCIe's Access Control Services, can corrupt direct copies although the driver says
// that they work. So before any of the program's data takes a lazy direction, the shim makes a test
// copy with a known pattern, called the proof (see common/peer_proof.hpp). If the proof fails, the
// shim disables the direction again and warns, and the program's copies stay staged.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Call this before a copy of `size` bytes between two contexts. It may enable peer access for them.
// It takes a lock only if there may be something to enable.
void prepare_copy(cuda::Context from, cuda::Context to, size_t size, cuda::Stream stream);

// Call this after every copy, whether or not `prepare_copy` was called for it. It returns `result`.
cuda::Result after_copy(cuda::Result result);

// These carry out the program's own cuCtxEnablePeerAccess and cuCtxDisablePeerAccess. `real` is the
// function that the call would have reached without the shim.
cuda::Result enable_peer(cuda::Result (*real)(cuda::Context, unsigned), cuda::Context peer,
                         unsigned flags);
cuda::Result disable_peer(cuda::Result (*real)(cuda::Context), cuda::Context peer);

// Call these before and after a driver call that may end a context. If the context has `ended`, the
// shim drops its peer links.
void before_end(cuda::Context context);
void after_end(cuda::Context context, bool ended);

// Call this when the driver has created a context. It drops all the data about any earlier context
// that had the same address.
void forget_context(cuda::Context context);

// Returns whether the shim has ever examined a pair of contexts. Until then, it has no peer data to
// drop when a context ends.
bool knows_contexts();

// Returns whether this thread holds the lock of peers.cpp. In a hook, that means that one of the
// functions above has called the driver, and the call has come back into the shim.
bool is_inside_peers();

// Resets the lock and the peer links in the child of a fork.
void forget_peers_after_fork();

} // namespace gpubind
