#include "os/cgroup.hpp"

#include "os/files.hpp"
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

} // namespace

int read_cpu_quota(const std::string& root) {
  const std::string groups = read_attribute(root + "/proc/self/cgroup");
  std::string_view path;
  bool version_1 = false;
  for (std::string_view line : split(groups, '\n')) {
    take_field(line, ':');
    const std::string_view controllers = take_field(line, ':');
    if (has_field(controllers, "cpu") || (controllers.empty() && !version_1)) {
      version_1 = !controllers.empty();
      path = line;
    }
  }
  // A container may be told its path on the host while its own cgroup is mounted as the top.
  const std::string top = cat(root, "/sys/fs/cgroup", version_1 ? "/cpu" : "");
  int64_t quota = quota_in(top, version_1);
  for (; path.size() > 1 && path[0] == '/'; path = path.substr(0, path.rfind('/')))
    quota = std::min(quota, quota_in(cat(top, path), version_1));
  return quota < unlimited ? static_cast<int>(quota) : 0;
}

} // namespace gpubind
