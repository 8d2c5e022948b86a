#include "lease/entries.hpp"

#include "options/request.hpp"

#include <map>
#include <set>

namespace gpubind {
namespace {

// Removes the last part of a name and returns that part. A GPU's key may contain slashes of its
// own, so names have to be taken apart from the right.
std::string_view take_last_part(std::string_view& name) {
  const size_t slash = name.rfind('/');
  const std::string_view last = name.substr(slash + 1);
  name = name.substr(0, slash == std::string_view::npos ? 0 : slash);
  return last;
}

// Collects socket names in any order, and groups them into jobs by their tags.
class EntryReader {
public:
  void add(std::string_view name) {
    const std::string_view kind = take_field(name, '/');
    if (kind == "lease")
      add_lease_name(name);
    else if (kind == "queue")
      add_queue_name(name);
    else if (kind == "job")
      add_job_name(name);
  }

  std::vector<LeaseEntry> entries() {
    std::vector<LeaseEntry> all;
    for (auto& [tag, job] : jobs_) {
      LeaseEntry& entry = job.entry;
      entry.tag = tag;
      // A job takes its GPUs a moment before it publishes that it is running.
      if (!job.held.empty())
        entry.state = std::max(entry.state, LeaseState::running);
      const auto& keys = entry.holds() ? job.held : job.awaited;
      entry.gpus.assign(keys.begin(), keys.end());
      for (const std::string& key : job.held)
        locked_.erase(key);
      // A stopped job has left the queue for the time being, so no name shows its GPUs.
      if (!keys.empty() || entry.state == LeaseState::stopped)
        all.push_back(std::move(entry));
    }
    // The remaining locks are held by programs that have not said who they are.
    for (const std::string& key : locked_)
      all.push_back({.count = 1, .gpus = {key}});
    std::ranges::sort(all, {}, [](const LeaseEntry& job) {
      return std::tuple(!job.holds(), job.state == LeaseState::stopped,
                        job.holds() ? "" : job.ticket, job.since, job.gpus);
    });
    return all;
  }

private:
  struct JobNames {
    LeaseEntry entry;
    std::set<std::string> held;    // the keys of the GPUs that the job holds
    std::set<std::string> awaited; // the keys of the GPUs that it waits for
  };

  // Reads `GPU/` and `GPU/by/TAG`.
  void add_lease_name(std::string_view name) {
    const std::string_view last = take_last_part(name);
    if (last.empty())
      locked_.emplace(name);
    else if (take_last_part(name) == "by")
      jobs_[std::string(last)].held.emplace(name);
  }

  // Reads `GPU/TICKET.TAG`.
  void add_queue_name(std::string_view name) {
    std::string_view tag = take_last_part(name);
    const std::string_view ticket = take_field(tag, '.');
    JobNames& job = jobs_[std::string(tag)];
    job.entry.ticket = ticket;
    job.awaited.emplace(name);
  }

  // Reads what `publish_entry` writes.
  void add_job_name(std::string_view name) {
    LeaseEntry& job = jobs_[std::string(take_field(name, '/'))].entry;
    job.state = parse_mode<LeaseState>(take_field(name, '/')).value_or(LeaseState::running);
    job.user = parse_number<uid_t>(take_field(name, '/'));
    job.pid = parse_number(take_field(name, '/')).value_or(0);
    job.since = parse_number<uint32_t>(take_field(name, '/')).value_or(0);
    job.count = parse_number<uint16_t>(take_field(name, '/')).value_or(0);
    job.jobs_per_gpu = parse_number(take_field(name, '/')).value_or(1);
    // A process id from another PID namespace would name the wrong process here.
    if (parse_number<uint64_t>(take_field(name, '/')) != own_namespace_)
      job.pid = 0;
  }

  std::map<std::string, JobNames> jobs_; // by tag
  std::set<std::string> locked_;         // the keys of the GPUs whose locks are held
  uint64_t own_namespace_ = pid_namespace();
};

} // namespace

Descriptor publish_entry(const LeaseEntry& job) {
  return bind_name(cat("job/", job.tag, "/", word_for(job.state), "/", job.user.value_or(0), "/",
                       job.pid, "/", job.since, "/", job.count, "/", job.jobs_per_gpu, "/",
                       pid_namespace()));
}

std::vector<LeaseEntry> read_entries() {
  EntryReader reader;
  for_each_name("", [&](std::string_view name) { reader.add(name); });
  return reader.entries();
}

} // namespace gpubind
