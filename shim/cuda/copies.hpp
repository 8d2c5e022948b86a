// The first step of the copy hooks. For each kind of copy, these functions find the source's
// context, the target's context and the size, and pass them to `prepare_copy` in peers.hpp, which
// may enable peer access.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// Turns on the inspection of copies that name only addresses. Call it once the process uses a
// second GPU, unless peer access is off. Until then such copies cost almost nothing extra.
void watch_copies();

// These are for copies that name only addresses, so they must find out which context owns each
// address. They do nothing until `watch_copies` has been called.
void before_copy(cuda::Pointer target, cuda::Pointer source, size_t size, cuda::Stream stream);
void before_copy(const cuda::Copy2D* copy, cuda::Stream stream);
void before_copy(const cuda::Copy3D* copy, cuda::Stream stream);
void before_copies(const cuda::Pointer* targets, const cuda::Pointer* sources, const size_t* sizes,
                   size_t count, cuda::Stream stream);
void before_copies(const cuda::BatchCopy3D* copies, size_t count, cuda::Stream stream);

// These are for copies that name both contexts, such as cuMemcpyPeer.
void before_peer_copy(cuda::Pointer target, cuda::Context target_context, cuda::Pointer source,
                      cuda::Context source_context, size_t size, cuda::Stream stream);
void before_peer_copy(const cuda::Copy3D* copy, cuda::Stream stream);

// Returns the context that owns the device memory at `pointer`. Returns null for host memory, and
// for memory from pools and virtual mappings, which have access rules of their own.
cuda::Context owner_of(cuda::Pointer pointer);

// Empties the cache of `owner_of`. Call it when memory has been freed, since the driver may give
// the same addresses to another context.
void forget_owners();

} // namespace gpubind
