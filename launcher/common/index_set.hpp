// A set of small numbers, stored as a bit mask with the same layout as the kernel's, so that it can
// be passed to system calls. `Tag` makes the sets of CPUs, of NUMA nodes and of ranks different
// types, so that the compiler catches a mix-up.
#pragma once

#include "common/chars.hpp"

#include <bit>
#include <cstddef>
#include <initializer_list>
#include <iterator>

namespace gpubind {

template <class Tag, int Capacity>
class IndexSet {
  using Word = unsigned long;
  static constexpr int word_bits = 8 * sizeof(Word);

public:
  static constexpr int capacity = Capacity;

  class Iterator {
  public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = int;
    using difference_type = std::ptrdiff_t;
    using pointer = const int*;
    using reference = int;

    Iterator() = default;
    Iterator(const IndexSet* set, int index) : set_(set), index_(index) {}
    int operator*() const { return index_; }
    Iterator& operator++() {
      index_ = set_->next(index_ + 1);
      return *this;
    }
    Iterator operator++(int) {
      const Iterator before = *this;
      ++*this;
      return before;
    }
    bool operator==(const Iterator&) const = default;

  private:
    const IndexSet* set_ = nullptr;
    int index_ = Capacity;
  };

  constexpr IndexSet() = default;
  IndexSet(std::initializer_list<int> indexes) {
    for (const int index : indexes)
      add(index);
  }

  // Parses the kernel's list format, as in `0-3,8`. Returns nothing if the list is malformed, or
  // has a number that is too large for the set.
  static std::optional<IndexSet> parse(std::string_view list) {
    IndexSet set;
    while (!list.empty()) {
      std::string_view range = take_field(list, ',');
      const bool single = range.find('-') == std::string_view::npos;
      const auto first = parse_number(take_field(range, '-'));
      const auto last = single ? first : parse_number(range);
      if (!first || !last || *first > *last || *last >= Capacity)
        return std::nullopt;
      for (int index = *first; index <= *last; ++index)
        set.add(index);
    }
    return set;
  }

  // An index that is negative or too large for the set is silently ignored.
  void add(int index) {
    if (index >= 0 && index < Capacity)
      words_[index / word_bits] |= Word{1} << (index % word_bits);
  }
  [[nodiscard]] bool has(int index) const {
    return index >= 0 && index < Capacity && (words_[index / word_bits] >> (index % word_bits) & 1);
  }
  [[nodiscard]] int count() const {
    int total = 0;
    for (const Word word : words_)
      total += word == 0 ? 0 : std::popcount(word);
    return total;
  }
  [[nodiscard]] bool empty() const { return next(0) == Capacity; }
  // Returns whether the two sets have a member in common.
  [[nodiscard]] bool meets(const IndexSet& other) const {
    return !std::ranges::equal(words_, other.words_, [](Word a, Word b) { return (a & b) == 0; });
  }
  // Returns whether every member of this set is also in `other`.
  [[nodiscard]] bool within(const IndexSet& other) const {
    return std::ranges::equal(words_, other.words_, [](Word a, Word b) { return (a & ~b) == 0; });
  }
  [[nodiscard]] Iterator begin() const { return {this, next(0)}; }
  [[nodiscard]] Iterator end() const { return {this, Capacity}; }
  [[nodiscard]] std::span<Word> words() { return words_; }
  [[nodiscard]] std::span<const Word> words() const { return words_; }

  IndexSet& operator|=(const IndexSet& other) {
    for (size_t i = 0; i < words_.size(); ++i)
      words_[i] |= other.words_[i];
    return *this;
  }
  IndexSet& operator&=(const IndexSet& other) {
    for (size_t i = 0; i < words_.size(); ++i)
      words_[i] &= other.words_[i];
    return *this;
  }
  IndexSet& operator-=(const IndexSet& other) {
    for (size_t i = 0; i < words_.size(); ++i)
      words_[i] &= ~other.words_[i];
    return *this;
  }
  friend IndexSet operator|(IndexSet a, const IndexSet& b) { return a |= b; }
  friend IndexSet operator&(IndexSet a, const IndexSet& b) { return a &= b; }
  friend IndexSet operator-(IndexSet a, const IndexSet& b) { return a -= b; }
  bool operator==(const IndexSet&) const = default;

  friend Writer& operator<<(Writer& out, const IndexSet& set) {
    std::string_view separator;
    for (int first = set.next(0); first < Capacity;) {
      int last = first;
      while (set.has(last + 1))
        ++last;
      out << separator << first;
      if (last > first)
        out << "-" << last;
      separator = ",";
      first = set.next(last + 1);
    }
    return out;
  }

private:
  // Returns the first member that is at least `from`, or `Capacity` if there is none.
  [[nodiscard]] int next(int from) const {
    for (; from < Capacity; from += word_bits - from % word_bits)
      if (const Word rest = words_[from / word_bits] >> (from % word_bits); rest != 0)
        return from + std::countr_zero(rest);
    return Capacity;
  }

  std::array<Word, Capacity / word_bits> words_{};
};

// The capacities are the largest NR_CPUS and MAX_NUMNODES that Linux can be built with.
using CpuSet = IndexSet<struct CpuTag, 8192>;
using NodeSet = IndexSet<struct NodeTag, 1024>;

} // namespace gpubind
