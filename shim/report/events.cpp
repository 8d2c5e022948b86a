// It takes no lock: a process may exit or fork while another of its threads opens a GPU.

#include "report/events.hpp"

#include "common/log.hpp"
#include "process/pages.hpp"
#include "process/state.hpp"
#include "report/measure.hpp"

#include <atomic>
#include <cerrno>
#include <new>

namespace gpubind {
namespace {

struct UsedGpu {
  std::array<char, 32> pci{};
  std::atomic<bool> is_written;
};

constexpr size_t max_used = 64;
constinit std::array<UsedGpu, max_used> used{};
constinit std::atomic<size_t> used_count;
constinit std::atomic<pid_t> opened_in; // its forks, such as data loaders, have no line
constinit std::atomic<int64_t> first_periods;
constinit std::atomic<int64_t> first_throttled;

struct Workspace {
  Measurement found;
  std::array<char, max_used * 32> gpus;
  std::array<char, 128> kinds;
  std::array<char, max_log_line> text;
};

// Not the 0th argument, which a program that sets its title writes over.
std::string_view program_name() {
  return executed_path() != nullptr ? base_name(executed_path()) : "";
}

template <class Visit>
void for_each_finding(const Measurement& found, const Record& record, Visit visit) {
  const bool unbound = record.mode == RunMode::observe;
  if (found.piled)
    visit("piled-gpu",
          "it used only device 0; if the other ranks did too, use `gpubind --view own`");
  if (found.stray)
    visit("stray-context",
          "give torch.load a map_location, or --steer the library that opens the other GPU");
  if (found.far_cpus)
    visit("far-cpus",
          unbound ? "bind it with `gpubind --mode safe`"
          : record.is_one_of_several()
              ? "ask for cores next to the GPU, and remove any other binding"
              : "start it with -v, which says why it was left there, and how to bind it");
  if (found.far_memory)
    visit("far-memory", "bind it before it allocates, or free the memory next to its GPU");
  if (found.times.is_starved())
    visit("cpu-starved", "start fewer threads or loaders, or ask for more cores");
  if (found.escaped_threads > 0)
    visit("escaped-thread", "turn off the library's own pinning, as by KMP_AFFINITY");
}

void say_report(Workspace& space, const Record& record) {
  const Measurement& found = space.found;
  Writer line(space.text);
  const auto percent = [&](std::string_view before, Share share, std::string_view after) {
    if (share)
      line << before << (*share + 5) / 10 << "%" << after;
  };
  line << program_name() << " (pid " << getpid() << ") used GPU " << space.gpus.data()
       << " on CPUs " << found.cpus;
  percent("; waited for a CPU ", found.times.wait_share(), " of the time");
  percent("; throttled in ", found.throttled, " of its quota's periods");
  line << (found.throttled ? "" : "; not throttled");
  percent("; ", found.local_pages, " local pages");
  line << "; " << found.escaped_threads << " escaped thread"
       << (found.escaped_threads == 1 ? "" : "s");
  for_each_finding(found, record, [&](std::string_view kind, std::string_view cure) {
    line << "; " << kind << ": " << cure;
  });
  if (found.throttled >= 100)
    line << "; raise the CPU quota, or start fewer threads";
  write_message(record.rank, "report", line.text());
}

void write_event(const Record& record, bool exits) {
  const Pages<Workspace> pages(1);
  if (!pages)
    return;
  Workspace& space = *new (pages.items().data()) Workspace;
  Measurement& found = space.found;
  const Periods periods = read_periods(record, space.text);
  if (opened_in.exchange(getpid()) != getpid()) {
    first_periods = periods.all;
    first_throttled = periods.throttled;
  }
  if (!exits && record.log.empty())
    return;
  Writer gpus(space.gpus);
  for (const UsedGpu& gpu : used)
    if (gpu.is_written && !has_field(gpus.text(), gpu.pci.data()))
      gpus << (gpus.text().empty() ? "" : ",") << gpu.pci.data();
  measure(found, record, gpus.text(), exits);
  found.throttled = share_of(periods.throttled - first_throttled, periods.all - first_periods);
  if (exits && record.report) {
    measure_pages(found);
    say_report(space, record);
  }
  Writer kinds(space.kinds);
  for_each_finding(found, record, [&](std::string_view kind, std::string_view /*cure*/) {
    kinds << (kinds.text().empty() ? "" : ",") << kind;
  });
  if (!record.log.empty())
    write_log(record,
              {exits ? "exit" : "open", getpid(), program_name(), found.cpus, gpus.text(),
               kinds.text(), found.times.wait_share(), found.throttled, found.local_pages},
              space.text);
}

__attribute__((destructor)) void report_at_exit() {
  if (opened_in != 0 && opened_in == getpid())
    write_event(*known_record(), true);
}

} // namespace

void report_gpu(const Record& record, std::string_view pci) {
  if (record.log.empty() && !record.report)
    return;
  const int saved_errno = errno;
  if (const size_t slot = used_count++; slot < max_used) {
    Writer(used[slot].pci) << pci;
    used[slot].is_written = true;
  }
  write_event(record, false);
  errno = saved_errno;
}

} // namespace gpubind
