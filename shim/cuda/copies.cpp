#include "cuda/copies.hpp"

#include "cuda/peers.hpp"

#include <atomic>
#include <concepts>
#include <span>

namespace gpubind {
namespace {

constinit std::atomic<bool> watching;

bool is_watching() {
  return watching.load(std::memory_order_relaxed);
}

template <class Copy>
size_t size_of(const Copy& copy) {
  if constexpr (std::same_as<Copy, cuda::Copy2D>)
    return copy.width * copy.height;
  else
    return copy.width * copy.height * copy.depth;
}

// Handles a 2D or 3D copy. It is skipped if either side is host memory or a CUDA array.
template <class Copy>
void before_pitched_copy(const Copy* copy, cuda::Stream stream) {
  const auto has_address = [](const auto& side) {
    return side.memory_type == cuda::memory_device || side.memory_type == cuda::memory_unified;
  };
  if (copy != nullptr && has_address(copy->source) && has_address(copy->target))
    before_copy(copy->target.device, copy->source.device, size_of(*copy), stream);
}

} // namespace

void watch_copies() {
  watching = true;
}

void before_copy(cuda::Pointer target, cuda::Pointer source, size_t size, cuda::Stream stream) {
  if (cuda::Context context = is_watching() ? owner_of(target) : nullptr)
    prepare_copy(owner_of(source), context, size, stream);
}

void before_copy(const cuda::Copy2D* copy, cuda::Stream stream) {
  before_pitched_copy(copy, stream);
}

void before_copy(const cuda::Copy3D* copy, cuda::Stream stream) {
  before_pitched_copy(copy, stream);
}

void before_copies(const cuda::Pointer* targets, const cuda::Pointer* sources, const size_t* sizes,
                   size_t count, cuda::Stream stream) {
  if (targets != nullptr && sources != nullptr && sizes != nullptr && is_watching())
    for (size_t i = 0; i < count; ++i)
      before_copy(targets[i], sources[i], sizes[i], stream);
}

void before_copies(const cuda::BatchCopy3D* copies, size_t count, cuda::Stream stream) {
  if (copies != nullptr && is_watching())
    for (const cuda::BatchCopy3D& copy : std::span(copies, count))
      if (copy.source.type == cuda::operand_pointer && copy.target.type == cuda::operand_pointer)
        before_copy(copy.target.pointer, copy.source.pointer, size_of(copy), stream);
}

void before_peer_copy(cuda::Pointer target, cuda::Context target_context, cuda::Pointer source,
                      cuda::Context source_context, size_t size, cuda::Stream stream) {
  // PyCUDA passes the current context for both sides, and relies on unified addressing to find the
  // GPUs. So with equal contexts, go by the addresses.
  if (target_context == source_context)
    before_copy(target, source, size, stream);
  else
    prepare_copy(source_context, target_context, size, stream);
}

void before_peer_copy(const cuda::Copy3D* copy, cuda::Stream stream) {
  if (copy != nullptr)
    prepare_copy(copy->source.context, copy->target.context, size_of(*copy), stream);
}

} // namespace gpubind
