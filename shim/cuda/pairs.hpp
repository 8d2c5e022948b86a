// The tables in which lazy peer access keeps its pairs of contexts.
#pragma once

#include "common/cuda_driver.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace gpubind {

// The pairs whose copies need nothing more from the shim, as fingerprints. Readers take no lock.
// A pair that is missing is only settled again.
class SettledPairs {
public:
  [[nodiscard]] bool has(cuda::Context a, cuda::Context b) const {
    const uint64_t key = key_of(a, b);
    return slots_[slot_for(key)].load(std::memory_order_relaxed) == key;
  }
  void add(cuda::Context a, cuda::Context b) {
    const uint64_t key = key_of(a, b);
    slots_[slot_for(key)].store(key, std::memory_order_relaxed);
    in_use_ = true;
  }
  void clear() {
    if (std::exchange(in_use_, false))
      for (auto& slot : slots_)
        slot.store(0, std::memory_order_relaxed);
  }

private:
  static constexpr int index_bits = 12;
  static constexpr size_t probes = 16;

  static uint64_t key_of(cuda::Context a, cuda::Context b) {
    const auto x = reinterpret_cast<uintptr_t>(a);
    const auto y = reinterpret_cast<uintptr_t>(b);
    return (std::min(x, y) * 0x9e3779b97f4a7c15U + std::max(x, y) * 0xc2b2ae3d27d4eb4fU) | 1;
  }

  [[nodiscard]] size_t slot_for(uint64_t key) const {
    size_t slot = key >> (64 - index_bits);
    for (const size_t last = slot + probes - 1; slot < last; ++slot)
      if (const uint64_t held = slots_[slot].load(std::memory_order_relaxed);
          held == key || held == 0)
        break;
    return slot;
  }

  std::array<std::atomic<uint64_t>, (size_t{1} << index_bits) + probes> slots_{};
  bool in_use_ = false;
};

enum class Access { lazy, by_program, deferred };

struct Link {
  driver::End from, to;
  Access access;
  bool from_ending = false, to_ending = false; // a call that may end the context is under way

  [[nodiscard]] bool touches(cuda::Context context) const {
    return from.context == context || to.context == context;
  }
};

// The pairs that are not off. Past its capacity, no more are made lazy or deferred.
class Links {
public:
  [[nodiscard]] std::span<Link> all() { return {links_.data(), count_}; }
  [[nodiscard]] bool full() const { return count_ == links_.size(); }
  Link* find(cuda::Context from, cuda::Context to) {
    for (Link& link : all())
      if (link.from.context == from && link.to.context == to)
        return &link;
    return nullptr;
  }
  void add(const Link& link) {
    if (!full())
      links_[count_++] = link;
  }
  void remove(Link* link) { *link = links_[--count_]; }
  template <class Gone>
  void remove_if(Gone gone) {
    count_ = std::remove_if(links_.data(), links_.data() + count_, gone) - links_.data();
  }
  void clear() { count_ = 0; }

private:
  std::array<Link, 4096> links_{};
  size_t count_ = 0;
};

} // namespace gpubind
