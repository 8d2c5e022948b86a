// Sums the lines of logs up. It keeps some fifty bytes of each, so that a site's week fits.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>

namespace gpubind {

// The ranks of one job, user or program. A GPU process that is no rank counts as one.
struct Totals {
  uint32_t job = 0; // each for `LogSummary::name`; 0 where the row is not of one alone
  uint32_t user = 0;
  uint32_t program = 0;
  uint32_t ranks = 0;
  uint32_t piled = 0;
  uint32_t far = 0;
  uint32_t starved = 0;
  uint32_t other = 0;    // with any other finding
  float worst_wait = -1; // negative: not known
};

class LogSummary {
public:
  enum class By { job, user, program };

  void add_line(std::string_view line);

  // After the last line.
  void merge_ranks();

  // The worst first.
  std::deque<Totals> totals(By by);

  [[nodiscard]] std::string_view name(uint32_t key) const { return &names_[key]; }
  [[nodiscard]] size_t lines() const { return lines_; }
  [[nodiscard]] size_t damaged() const { return damaged_; }
  [[nodiscard]] size_t ranks() const { return ranks_.size(); }

  struct Line {
    uint64_t step = 0;
    int32_t rank = 0; // negative: it has none, and this is its process id
    int32_t pid = 0;
    uint32_t job = 0;
    uint32_t user = 0;
    uint32_t program = 0;
    uint32_t gpu = 0; // a fingerprint of its only one, or `no_gpu`, or `several_gpus`
    float wait = -1;
    uint16_t gpu_count = 0;
    uint8_t order = 0; // among the lines of its process
    uint8_t findings = 0;
  };

private:
  bool add_object(std::string_view text);
  uint32_t key_of(std::string_view name);

  std::deque<Line> kept_;
  std::deque<Totals> ranks_;
  std::string names_{'\0'}; // each ends with a NUL
  std::unordered_map<uint64_t, uint32_t> keys_;
  size_t lines_ = 0;
  size_t damaged_ = 0;
};

} // namespace gpubind
