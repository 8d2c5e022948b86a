#include "lease/survivors.hpp"

#include "lease/gpu_users.hpp"
#include "os/process.hpp"

#include <dirent.h>
#include <poll.h>

namespace gpubind {

Survivors::Survivors(const Order& order, std::vector<size_t> leased, std::string tag)
    : order_(order), leased_(std::move(leased)), tag_(std::move(tag)), older_(list_processes()) {}

void Survivors::add_line(Descriptor line, uint64_t inode) {
  lines_.emplace_back(std::move(line), cat("socket:[", inode, "]"));
}

void Survivors::reset() {
  used_ = looked_ = now();
  samples_.clear();
}

bool Survivors::keep_lease() {
  std::erase_if(lines_, [](const auto& line) {
    pollfd hung_up{line.first.get(), 0, 0};
    return poll(&hung_up, 1, 0) > 0;
  });
  // A process that has become another user keeps the line, though it cannot be seen to.
  const int64_t time = now();
  if (!read_process(known_).alive &&
      (known_ != 0 || lines_.empty() || time - searched_ > 5 * second)) {
    const std::vector<Identity> members = find_members();
    known_ = members.empty() ? 0 : members.front().first;
    searched_ = time;
  }
  if (known_ == 0 && lines_.empty())
    return false;
  if (samples_.empty())
    use_cpu(find_members(), time);
  // Looking several times in each period lets a script pause between two programs.
  const int64_t grace = order_.grace * second;
  if (time - looked_ < std::max(grace / 4, 250 * millisecond))
    return true;
  looked_ = time;
  const std::vector<Identity> members = find_members();
  const bool are_busy = use_cpu(members, time);
  if (use_gpu(members))
    used_ = time;
  // A job that holds or waits for a part of this lease counts on it, even while it sleeps.
  return are_busy || time - used_ <= grace || has_inner_leases(tag_);
}

// Takes a sample, and tells whether they have used more than a fifth of a core since the one that
// lies a grace period back.
bool Survivors::use_cpu(const std::vector<Identity>& members, int64_t time) {
  Sample sample{time, samples_.empty() ? 0 : samples_.back().cpu_time};
  std::map<Identity, int64_t> cpu_times;
  for (const Identity& member : members) {
    cpu_times[member] = std::max(cpu_times_[member], read_process(member.first).cpu_time);
    sample.cpu_time += cpu_times[member] - cpu_times_[member];
  }
  cpu_times_ = std::move(cpu_times);
  while (samples_.size() > 1 && time - samples_[1].time >= order_.grace * second)
    samples_.pop_front();
  samples_.push_back(sample);
  return 5 * (sample.cpu_time - samples_.front().cpu_time) > time - samples_.front().time;
}

std::vector<Survivors::Identity> Survivors::list_processes() {
  std::vector<Identity> all;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc"), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr)
    if (const auto pid = parse_number(entry->d_name))
      all.emplace_back(*pid, entry->d_ino);
  std::ranges::sort(all);
  return all;
}

bool Survivors::is_member(pid_t pid) const {
  const auto is_line = [&](const std::string& number) {
    const std::string link = read_link(process_path(pid, "fd/" + number));
    return std::ranges::any_of(lines_, [&](const auto& line) { return line.second == link; });
  };
  return has_field(lease_tag_of(pid).value_or(""), tag_, '.') ||
         (!lines_.empty() && std::ranges::any_of(list_directory(process_path(pid, "fd")), is_line));
}

std::vector<Survivors::Identity> Survivors::find_members() const {
  // A daemon forks twice, and each time one scan may find the parent gone and the child not listed.
  // A process that is just starting a program shows no variables.
  constexpr int max_scans = 3;
  bool unsure = true;
  std::vector<Identity> members;
  for (int scan = 0; members.empty() && unsure && scan < max_scans; ++scan) {
    unsure = false;
    for (const Identity& process : list_processes()) {
      if (std::ranges::binary_search(older_, process))
        continue;
      const pid_t pid = process.first;
      unsure = unsure || (owner_of(pid).value_or(geteuid()) == geteuid() &&
                          !read_environment(pid) && (read_process(pid).alive || !owner_of(pid)));
      if (is_member(pid))
        members.push_back(process);
    }
  }
  return members;
}

bool Survivors::use_gpu(const std::vector<Identity>& members) const {
  if (std::ranges::any_of(members, has_gpu_open, &Identity::first))
    return true;
  const GpuUsers found = job_users(*order_.wanted.machine);
  const auto is_leased = [&](const PciAddress& address) {
    return std::ranges::any_of(leased_, [&](size_t at) {
      const Gpu* gpu = order_.wanted.candidates[at].gpu;
      return gpu != nullptr && gpu->pci.address == address;
    });
  };
  // A user of the GPU is taken for the job's, unless it is known to be another's.
  return std::ranges::any_of(found.users, [&](const GpuUser& user) {
    return is_leased(user.gpu) && has_field(lease_tag_of(user.pid).value_or(tag_), tag_, '.');
  });
}

} // namespace gpubind
