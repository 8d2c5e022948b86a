// The tables in which peers.cpp keeps its data about pairs of contexts.
#pragma once

#include "common/cuda_driver.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace gpubind {

// A hash table with a counter for each ordered pair of contexts. Any thread may read or raise a
// counter without a lock. The table stores only a hash of each pair. If it gets too full, a new
// pair takes the slot of another, which loses its count. That only costs time: the shim enables the
// pair later, or examines it once more.
class PairCounts {
public:
  [[nodiscard]] uint64_t of(cuda::Context from, cuda::Context to) const {
    const uint64_t key = key_of(from, to);
    const Slot& slot = slots_[index_for(key)];
    return slot.key.load(std::memory_order_relaxed) == key
               ? slot.count.load(std::memory_order_relaxed)
               : 0;
  }

  // Adds `amount` to the pair's counter, and returns the new value.
  uint64_t add(cuda::Context from, cuda::Context to, uint64_t amount) {
    const uint64_t key = key_of(from, to);
    Slot& slot = slots_[index_for(key)];
    if (slot.key.load(std::memory_order_relaxed) != key) {
      slot.count = 0;
      slot.key = key;
      in_use_ = true;
    }
    return slot.count.fetch_add(amount, std::memory_order_relaxed) + amount;
  }

  void clear() {
    if (in_use_.exchange(false))
      for (Slot& slot : slots_)
        slot.key.store(0, std::memory_order_relaxed);
  }

private:
  static constexpr int index_bits = 12;
  static constexpr size_t probes = 16;

  struct Slot {
    std::atomic<uint64_t> key, count;
  };

  // The lowest bit is always set, because the key 0 marks a free slot.
  static uint64_t key_of(cuda::Context from, cuda::Context to) {
    return (reinterpret_cast<uintptr_t>(from) * 0x9e3779b97f4a7c15U +
            reinterpret_cast<uintptr_t>(to) * 0xc2b2ae3d27d4eb4fU) |
           1;
  }

  // Returns the slot that holds `key`, or else the first free slot. If all the probed slots belong
  // to other pairs, it returns the last of them.
  [[nodiscard]] size_t index_for(uint64_t key) const {
    size_t index = key >> (64 - index_bits);
    for (const size_t last = index + probes - 1; index < last; ++index)
      if (const uint64_t held = slots_[index].key.load(std::memory_order_relaxed);
          held == key || held == 0)
        break;
    return index;
  }

  std::array<Slot, (size_t{1} << index_bits) + probes> slots_{};
  std::atomic<bool> in_use_{};
};

// The state of a direction that is not off. peers.hpp explains the states.
enum class Access { lazy, by_program, deferred };

// Peer access in one direction, from one context to another.
struct Link {
  driver::End from, to;
  Access access;

  // True while a driver call that may end that context is under way (see contexts.cpp).
  bool from_ending = false, to_ending = false;

  [[nodiscard]] bool touches(cuda::Context context) const {
    return from.context == context || to.context == context;
  }
};

// All the directions whose peer access is not off. Once this table is full, the shim neither
// enables nor defers any more of them.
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
  template <class Predicate>
  void remove_if(Predicate should_remove) {
    count_ = std::remove_if(links_.data(), links_.data() + count_, should_remove) - links_.data();
  }
  void clear() { count_ = 0; }

private:
  std::array<Link, 4096> links_{};
  size_t count_ = 0;
};

} // namespace gpubind
