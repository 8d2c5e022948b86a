// Finds the two contexts and the size of each kind of copy, and has their pair prepared.
#pragma once

#include "common/cuda_types.hpp"

namespace gpubind {

// The process uses several GPUs, and peer access is not off.
void watch_copies();

// These find out whose memory the addresses are, but only once copies are watched.
void before_copy(cuda::Pointer target, cuda::Pointer source, size_t size, cuda::Stream stream);
void before_copy(const cuda::Copy2D* copy, cuda::Stream stream);
void before_copy(const cuda::Copy3D* copy, cuda::Stream stream);
void before_copies(const cuda::Pointer* targets, const cuda::Pointer* sources, const size_t* sizes,
                   size_t count, cuda::Stream stream);
void before_copies(const cuda::BatchCopy3D* copies, size_t count, cuda::Stream stream);

void before_peer_copy(cuda::Pointer target, cuda::Context target_context, cuda::Pointer source,
                      cuda::Context source_context, size_t size, cuda::Stream stream);
void before_peer_copy(const cuda::Copy3D* copy, cuda::Stream stream);

// Null for host memory, and for pools and mappings, which have access rules of their own.
cuda::Context owner_of(cuda::Pointer pointer);

// Memory has been freed, and its addresses may go to another context.
void forget_owners();

} // namespace gpubind
