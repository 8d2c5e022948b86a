#include "tools/inspect/log_summary.hpp"

#include "planner/error.hpp"

#include <nlohmann/json.hpp>

namespace gpubind {
namespace {

using Line = LogSummary::Line;
using Object = nlohmann::json;

constexpr uint32_t no_gpu = 0;
constexpr uint32_t several_gpus = 1;
constexpr uint8_t piled = 1, far = 2, starved = 4, other = 8;

const Object& field(const Object& object, const char* key) {
  static const Object missing;
  const auto found = object.find(key);
  return found != object.end() ? *found : missing;
}

std::string text_of(const Object& value) {
  constexpr size_t longest = 255;
  if (value.is_string())
    return value.get<std::string>().substr(0, longest);
  return value.is_number_integer() ? cat(value.get<int64_t>()) : "";
}

int32_t number_of(const Object& value, int32_t otherwise) {
  return value.is_number_unsigned() && value <= INT32_MAX ? value.get<int32_t>() : otherwise;
}

uint8_t findings_of(const Object& list) {
  uint8_t findings = 0;
  for (const Object& kind : list)
    findings |= kind == "piled-gpu"     ? piled
                : kind == "far-cpus"    ? far
                : kind == "cpu-starved" ? starved
                                        : other;
  return findings;
}

// Adds what a further process of the rank has done. Wrappers use no GPU, and so name no program.
void merge(Line& rank, const Line& process) {
  if (process.gpu != no_gpu) {
    rank.program = process.program;
    rank.gpu = rank.gpu == no_gpu || rank.gpu == process.gpu ? process.gpu : several_gpus;
  }
  rank.findings |= process.findings;
  rank.wait = std::max(rank.wait, process.wait);
}

// A rank can only guess whether it is piled. The lines of all the step's ranks show it.
void settle_piles(std::vector<Line>& step) {
  std::map<uint32_t, int> users;
  size_t ranks = 0;
  size_t gpu_count = 0;
  for (const Line& line : step) {
    ranks += line.rank >= 0 ? 1 : 0;
    gpu_count = std::max<size_t>(gpu_count, line.gpu_count);
    if (line.rank >= 0 && line.gpu != no_gpu)
      ++users[line.gpu];
  }
  if (ranks < 2 || gpu_count == 0 || users.contains(several_gpus))
    return;
  for (Line& line : step)
    if (line.rank >= 0 && line.gpu != no_gpu)
      line.findings =
          (line.findings & ~piled) | (users[line.gpu] > 1 && users.size() < gpu_count ? piled : 0);
}

Totals totals_of(const Line& rank) {
  const auto has = [&](uint8_t finding) { return (rank.findings & finding) != 0 ? 1U : 0U; };
  return {rank.job, rank.user,    rank.program, 1,        has(piled),
          has(far), has(starved), has(other),   rank.wait};
}

void add(Totals& sum, const Totals& more) {
  sum.program = sum.program == more.program ? sum.program : 0;
  sum.ranks += more.ranks;
  sum.piled += more.piled;
  sum.far += more.far;
  sum.starved += more.starved;
  sum.other += more.other;
  sum.worst_wait = std::max(sum.worst_wait, more.worst_wait);
}

} // namespace

uint32_t LogSummary::key_of(std::string_view name) {
  if (names_.size() > INT32_MAX)
    fail("the logs have more than the limit of 2 GiB of different names; give fewer files");
  const auto [entry, is_new] = keys_.try_emplace(fingerprint(name), names_.size());
  if (is_new)
    names_ += cat(name.empty() ? "?" : name, '\0');
  return entry->second;
}

bool LogSummary::add_object(std::string_view text) {
  const Object object = Object::parse(text, nullptr, false);
  const std::string event = text_of(field(object, "event"));
  const int32_t pid = number_of(field(object, "pid"), 0);
  const Object& gpus = field(object, "gpus_used");
  if (event.empty() || pid == 0 || !gpus.is_array())
    return false;
  const Object& wait = field(object, "cpu_wait_share");
  Line line{.rank = number_of(field(object, "local_rank"), -pid),
            .pid = pid,
            .job = key_of(text_of(field(object, "job"))),
            .user = key_of(text_of(field(object, "user"))),
            .program = key_of(text_of(field(object, "program"))),
            .gpu = gpus.empty() ? no_gpu : several_gpus,
            .wait = wait.is_number() && wait <= 1 ? wait.get<float>() : -1,
            .gpu_count = static_cast<uint16_t>(number_of(field(object, "gpu_count"), 0)),
            .order =
                static_cast<uint8_t>(event == "exit" ? 255 : std::min<size_t>(gpus.size(), 254)),
            .findings = findings_of(field(object, "findings"))};
  if (gpus.size() == 1)
    line.gpu =
        std::max(static_cast<uint32_t>(fingerprint(text_of(gpus.front()))), several_gpus + 1);
  line.step = fingerprint(cat(line.job, " ", line.user, " ", text_of(field(object, "host")), " ",
                              text_of(field(object, "step"))));
  kept_.push_back(line);
  return true;
}

// Before the object may come syslog's prefix, or what a full disk has left of another line.
void LogSummary::add_line(std::string_view line) {
  if (trim(line).empty())
    return;
  const size_t first = std::min(line.find("{\""), line.size());
  const size_t last = line.rfind("{\"");
  if (add_object(line.substr(first))) {
    ++lines_;
    return;
  }
  ++damaged_;
  if (last != std::string_view::npos && last > first && add_object(line.substr(last)))
    ++lines_;
}

void LogSummary::merge_ranks() {
  keys_ = {};
  // The latest line of a process comes first, and says all that its earlier ones do.
  std::ranges::sort(kept_, [](const Line& a, const Line& b) {
    return std::tie(a.step, a.rank, a.pid, b.order) < std::tie(b.step, b.rank, b.pid, a.order);
  });
  for (std::vector<Line> step; !kept_.empty(); step.clear()) {
    int32_t pid = 0;
    for (; !kept_.empty() && (step.empty() || kept_[0].step == step[0].step); kept_.pop_front()) {
      const Line& line = kept_[0];
      if (step.empty() || line.rank != step.back().rank)
        step.push_back(line);
      else if (line.pid != pid)
        merge(step.back(), line);
      pid = line.pid;
    }
    settle_piles(step);
    std::ranges::transform(step, std::back_inserter(ranks_), totals_of);
  }
}

std::deque<Totals> LogSummary::totals(By by) {
  const auto key = [by](const Totals& one) {
    return std::tuple(by == By::job ? one.job : 0, by != By::program ? one.user : 0,
                      by == By::program ? one.program : 0);
  };
  std::ranges::sort(ranks_, {}, key);
  std::deque<Totals> rows;
  for (Totals rank : ranks_) {
    if (by != By::job)
      std::tie(rank.job, rank.user, rank.program) = key(rank);
    if (rows.empty() || key(rows.back()) != key(rank))
      rows.push_back(rank);
    else
      add(rows.back(), rank);
  }
  std::ranges::sort(rows, [&](const Totals& a, const Totals& b) {
    return std::tuple(b.piled, b.far, b.starved, b.other, b.ranks, key(a)) <
           std::tuple(a.piled, a.far, a.starved, a.other, a.ranks, key(b));
  });
  return rows;
}

} // namespace gpubind
