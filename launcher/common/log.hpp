// The log: one line of JSON for each event. The command writes `start`, and the shim the others.
#pragma once

#include "common/process_stats.hpp"
#include "common/record.hpp"

namespace gpubind {

constexpr std::string_view system_log = "syslog";

// Room for a line with the most CPUs that there can be.
constexpr size_t max_log_line = size_t{64} * 1024;

// Lists are separated by commas.
struct LogEvent {
  std::string_view name;
  pid_t pid;
  std::string_view program;
  const CpuSet& cpus;
  std::string_view gpus = {};
  std::string_view findings = {};
  Share cpu_wait = {};
  Share throttled = {};
  Share local_pages = {};
};

// Sends the line to `record.log` in one piece, or drops it. It raises no signal, and waits for no
// reader. `buffer` has `max_log_line` bytes.
void write_log(const Record& record, const LogEvent& event, std::span<char> buffer);

} // namespace gpubind
