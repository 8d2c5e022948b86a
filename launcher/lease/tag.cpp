#include "lease/tag.hpp"

#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/text.hpp"

#include <chrono>
#include <sys/resource.h>

namespace gpubind {
namespace {

constexpr size_t tag_digits = 12;
constexpr int tag_bits = 4 * tag_digits;
constexpr uint64_t tag_mask = (uint64_t{1} << tag_bits) - 1;
constexpr uint64_t prefix = uint64_t{0x6762} << tag_bits; // no limit that anyone would choose

std::optional<JobTag> tag_in(uint64_t limit) {
  return (limit & ~tag_mask) == prefix ? std::optional(JobTag{limit & tag_mask}) : std::nullopt;
}

pid_t scan(JobTag tag, bool (*also)(pid_t)) {
  for (const std::string& name : list_directory("/proc")) {
    const pid_t pid = parse_number(name).value_or(0);
    rlimit limit{};
    if (pid == 0 || prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) != 0 ||
        tag_in(limit.rlim_cur) != tag)
      continue;
    if (const auto process = read_process(pid);
        process && !process->ended && (also == nullptr || also(pid)))
      return pid;
  }
  return 0;
}

} // namespace

void append(std::string& out, JobTag tag) {
  out += to_hex(static_cast<uint64_t>(tag), tag_digits);
}

std::optional<JobTag> parse_tag(std::string_view text) {
  const auto number = parse_number<uint64_t>(text, 16);
  return number && text.size() == tag_digits ? std::optional(JobTag{*number}) : std::nullopt;
}

JobTag new_tag() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return JobTag{fingerprint(cat(getpid(), "/", now)) & tag_mask};
}

void set_tag(pid_t pid, JobTag tag) {
  rlimit limit{};
  if (prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) != 0)
    return;
  limit.rlim_cur = prefix | static_cast<uint64_t>(tag);
  prlimit(pid, RLIMIT_LOCKS, &limit, nullptr);
}

std::optional<JobTag> tag_of(pid_t pid) {
  const std::string limits = read_attribute(process_path(pid, "limits"));
  std::string_view values = trim(value_after(limits, "Max file locks"));
  return tag_in(parse_number<uint64_t>(take_field(values, ' ')).value_or(0));
}

pid_t find_tagged(JobTag tag, bool (*also)(pid_t)) {
  // A daemon forks twice, and each time one scan may find the parent gone and the child not listed.
  constexpr int scans = 3;
  pid_t found = 0;
  for (int done = 0; found == 0 && done < scans; ++done)
    found = scan(tag, also);
  return found;
}

} // namespace gpubind
