#include "os/cgroup.hpp"

#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/text.hpp"

namespace gpubind {
namespace {

constexpr int64_t unlimited = CpuSet::capacity;

int64_t quota_in(const std::string& directory, bool version_1) {
  const std::string text =
      read_attribute(directory + (version_1 ? "/cpu.cfs_quota_us" : "/cpu.max"));
  std::string_view rest = text;
  const int64_t time = parse_number<int64_t>(take_field(rest, ' ')).value_or(0); // `max`, or -1
  if (time <= 0)
    return unlimited;
  const std::string period =
      version_1 ? read_attribute(directory + "/cpu.cfs_period_us") : std::string(rest);
  const int64_t length = parse_number<int64_t>(period).value_or(0);
  return length > 0 ? std::max<int64_t>(1, time / length) : unlimited;
}

struct Group {
  std::string path;
  bool version_1 = false;
};

// From a process's `cgroup` file: its group in the hierarchy that has the controller.
Group find_group(const std::string& file, std::string_view controller) {
  const std::string groups = read_attribute(file);
  Group group;
  for (std::string_view line : split(groups, '\n')) {
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    if (has_field(controllers, controller) || (controllers.empty() && !group.version_1))
      group = {std::string(line), !controllers.empty()};
  }
  return group;
}

std::string cpuset_directory(const Group& group) {
  const std::string mounts = read_attribute("/proc/self/mountinfo", 16 * mebibyte);
  for (const std::string_view line : split(mounts, '\n')) {
    // `id parent device root directory ... - type source options`
    const std::vector<std::string_view> fields = split(line, ' ');
    const bool wanted = group.version_1
                            ? contains(line, " - cgroup ") && has_field(fields.back(), "cpuset")
                            : contains(line, " - cgroup2 ");
    if (wanted && group.path.starts_with(fields[3]))
      return cat(fields[4], "/", group.path.substr(fields[3].size()));
  }
  return "";
}

struct Quota {
  int64_t cpus;
  std::string directory;
};

Quota tightest_quota(const std::string& root) {
  const auto [group, version_1] = find_group(root + "/proc/self/cgroup", "cpu");
  std::string_view path = group;
  // A container may be told its path on the host while its own cgroup is mounted as the top.
  const std::string top = cat(root, "/sys/fs/cgroup", version_1 ? "/cpu" : "");
  Quota quota{quota_in(top, version_1), top};
  for (; path.size() > 1 && path[0] == '/'; path = path.substr(0, path.rfind('/')))
    if (const int64_t cpus = quota_in(cat(top, path), version_1); cpus < quota.cpus)
      quota = {cpus, cat(top, path)};
  return quota;
}

} // namespace

std::optional<CpuSet> read_cpuset(pid_t pid) {
  // In version 2, only the groups that have the controller have the file.
  for (std::string directory = cpuset_directory(find_group(process_path(pid, "cgroup"), "cpuset"));
       directory.size() > 1; directory = directory_of(directory))
    for (const char* file : {"/cpuset.cpus.effective", "/cpuset.effective_cpus"})
      if (const std::string list = read_attribute(directory + file); !list.empty())
        return CpuSet::parse(list);
  return std::nullopt;
}

int read_cpu_quota(const std::string& root) {
  const int64_t cpus = tightest_quota(root).cpus;
  return cpus < unlimited ? static_cast<int>(cpus) : 0;
}

std::string find_throttled_group(const std::string& root) {
  const Quota quota = tightest_quota(root);
  return quota.cpus < unlimited ? quota.directory : "";
}

} // namespace gpubind
