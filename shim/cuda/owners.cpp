// A cache that tells which context owns a device address, so that a copy hook rarely has to ask the
// driver.
//
// The driver hands out addresses in blocks of 2 MiB, and each block belongs to one context. The
// cache is a hash table with one 64-bit word for each block, so threads can use it without a lock.
// A stale entry does no harm beyond speed: at worst, a copy goes through host memory when it could
// have been direct.

#include "cuda/copies.hpp"

#include "common/cuda_driver.hpp"

namespace gpubind {
namespace {

constexpr int block_bits = 21;
constexpr int index_bits = 14;
constexpr int owner_bits = 8;
constexpr int generation_bits = 20;
constexpr uint64_t owner_mask = (1U << owner_bits) - 1;

// Every entry holds the generation in which it was written, so raising this invalidates them all.
constinit std::atomic<uint32_t> generation;

// From its high bits to its low bits, an entry holds the block's number, the generation, and the
// index of the block's context in `owners`. Index 0 marks an empty entry. `owners[1]` always stays
// null, so index 1 means that no context owns the block.
constinit std::array<std::atomic<uint64_t>, size_t{1} << index_bits> entries{};
constinit std::array<std::atomic<cuda::Context>, size_t{1} << owner_bits> owners{};

// Returns the index of `context` in `owners`, and adds the context if it is new. Returns 0 if the
// array is full.
size_t owner_index_of(cuda::Context context) {
  if (context == nullptr)
    return 1;
  for (size_t index = 2; index < owners.size(); ++index)
    if (cuda::Context held = nullptr;
        owners[index].compare_exchange_strong(held, context) || held == context)
      return index;
  return 0;
}

// Asks the driver which context owns `pointer`, and stores the answer in `entry`.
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
