// The driver hands out addresses in blocks of 2 MiB, each to one context. A block's entry is one
// word, so no lock is needed. An entry that is out of date costs time only: a copy stays staged.

#include "cuda/copies.hpp"

#include "common/cuda_driver.hpp"

namespace gpubind {
namespace {

constexpr int block_bits = 21;
constexpr int index_bits = 14;
constexpr int owner_bits = 8;
constexpr int generation_bits = 20;
constexpr uint64_t owner_mask = (1U << owner_bits) - 1;

constinit std::atomic<uint32_t> generation;

// From the top: the block, the age, and the place in `owners`. Place 0 marks an empty entry, and
// place 1 stays null.
constinit std::array<std::atomic<uint64_t>, size_t{1} << index_bits> entries{};
constinit std::array<std::atomic<cuda::Context>, size_t{1} << owner_bits> owners{};

// 0 if there is no room.
size_t owner_index_of(cuda::Context context) {
  if (context == nullptr)
    return 1;
  for (size_t index = 2; index < owners.size(); ++index)
    if (cuda::Context held = nullptr;
        owners[index].compare_exchange_strong(held, context) || held == context)
      return index;
  return 0;
}

__attribute__((noinline)) cuda::Context ask_driver_for_owner(cuda::Pointer pointer, uint64_t key,
                                                             std::atomic<uint64_t>& entry) {
  unsigned type = 0;
  cuda::Context context = nullptr;
  if (driver::api.pointer_attribute(&type, cuda::attribute_memory_type, pointer) == cuda::success &&
      type == cuda::memory_device)
    driver::api.pointer_attribute(&context, cuda::attribute_context, pointer);
  entry.store(key | owner_index_of(context), std::memory_order_release);
  return context;
}

} // namespace

cuda::Context owner_of(cuda::Pointer pointer) {
  const uint64_t block = pointer >> block_bits;
  const uint64_t key = (block << generation_bits |
                        generation.load(std::memory_order_relaxed) % (1U << generation_bits))
                       << owner_bits;
  auto& entry = entries[block * 0x9e3779b97f4a7c15U >> (64 - index_bits)];
  const uint64_t held = entry.load(std::memory_order_acquire);
  if ((held & ~owner_mask) != key || (held & owner_mask) == 0)
    return ask_driver_for_owner(pointer, key, entry);
  return owners[held & owner_mask].load(std::memory_order_relaxed);
}

void forget_owners() {
  ++generation;
}

} // namespace gpubind
