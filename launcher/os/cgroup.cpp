#include "os/cgroup.hpp"

#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/text.hpp"

namespace gpubind {
namespace {

constexpr int64_t unlimited = CpuSet::capacity;

// Returns the quota of one cgroup as a number of CPUs. A cgroup with no quota has `max` in its file
// in version 2, and -1 in version 1.
int64_t quota_in(const std::string& directory, bool version_1) {
  const std::string text =
      read_attribute(directory + (version_1 ? "/cpu.cfs_quota_us" : "/cpu.max"));
  std::string_view rest = text;
  const int64_t time = parse_number<int64_t>(take_field(rest, ' ')).value_or(0);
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

// Reads `file`, which is /proc/PID/cgroup, and returns the process's cgroup for `controller`. If a
// version 1 hierarchy has that controller, it counts. Otherwise the version 2 hierarchy does.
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
    // Each line reads `id parent device root directory ... - type source options`.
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
  // In a container, /proc may give the cgroup's path on the host, while that cgroup is mounted as
  // the top of /sys/fs/cgroup. The path then does not exist, so we always read the top as well.
  const std::string top = cat(root, "/sys/fs/cgroup", version_1 ? "/cpu" : "");
  Quota quota{quota_in(top, version_1), top};
  for (; path.size() > 1 && path[0] == '/'; path = path.substr(0, path.rfind('/')))
    if (const int64_t cpus = quota_in(cat(top, path), version_1); cpus < quota.cpus)
      quota = {cpus, cat(top, path)};
  return quota;
}

} // namespace

std::optional<CpuSet> read_cpuset(pid_t pid) {
  // In version 2, a cgroup has the file only if the cpuset controller is enabled for it. So we walk
  // up until we find one that does.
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
