// Where this process really runs, and how well: the facts and findings of a log line or a report.
#pragma once

#include "common/findings.hpp"
#include "common/record.hpp"

namespace gpubind {

// The periods of a CPU quota since its cgroup was made.
struct Periods {
  int64_t all = 0;
  int64_t throttled = 0;
};

// Zeros if the process has no quota.
Periods read_periods(const Record& record, std::span<char> buffer);

// Too large for a thread's stack.
struct Measurement {
  CpuSet cpus; // of the threads that were looked at
  CpuSet main_cpus;
  CpuSet near;
  CpuTimes times;
  int escaped_threads = 0;
  Share throttled;
  Share local_pages;

  bool piled = false;
  bool stray = false;
  bool far_cpus = false;
  bool far_memory = false;
};

// Into a fresh measurement. `gpus` are the PCI addresses of those that the process has used.
void measure(Measurement& found, const Record& record, std::string_view gpus, bool with_threads);

// Adds where its pages lie, which takes long in a large process.
void measure_pages(Measurement& found);

} // namespace gpubind
