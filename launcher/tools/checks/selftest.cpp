// `gpubind selftest`.

#include "common/build_config.hpp"
#include "common/modes.hpp"
#include "os/files.hpp"
#include "os/installed.hpp"
#include "tools/checks/check.hpp"
#include "tools/checks/probe.hpp"
#include "tools/cli/commands.hpp"

#include <csignal>
#include <future>
#include <gnu/libc-version.h>
#include <nlohmann/json.hpp>
#include <sys/utsname.h>

namespace gpubind::selftest {
namespace {

// Writes the text line by line, since the checks take a while, or the JSON at the end.
class Report {
public:
  explicit Report(bool json) : json_(json) {
    utsname names{};
    uname(&names);
    system_ = cat(names.machine, ", Linux ", names.release, ", glibc ", gnu_get_libc_version());
    if (!json_)
      print(cat("gpubind ", version, " on ", system_, "\n"));
  }

  void add(std::string_view name, const Outcome& outcome) {
    const std::string_view word = word_for(outcome.status);
    ++counts_.at(static_cast<size_t>(outcome.status));
    checks_.push_back({{"name", name}, {"status", word}, {"detail", outcome.detail}});
    if (!json_)
      print(cat(word, std::string(9 - word.size(), ' '), name, std::string(17 - name.size(), ' '),
                outcome.detail, "\n"));
  }

  // Returns the exit status.
  int finish() const {
    const auto [good, passed_over, bad] = counts_;
    const nlohmann::ordered_json all{{"version", 1},
                                     {"ok", bad == 0},
                                     {"gpubind", version},
                                     {"system", system_},
                                     {"checks", checks_}};
    print(json_ ? all.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n"
                : cat(good, " ok, ", bad, " failed, ", passed_over, " skipped\n"));
    return bad == 0 ? 0 : 1;
  }

private:
  bool json_;
  std::string system_;
  std::array<int, 3> counts_{};
  nlohmann::ordered_json checks_ = nlohmann::ordered_json::array();
};

Outcome outcome_of(const std::function<Outcome()>& check) {
  try {
    return check();
  } catch (const std::exception& error) {
    return {Status::fail, error.what()};
  }
}

Outcome run_check(const Check& check, const Node& node) {
  constexpr std::chrono::seconds shortest_try{5};
  if (node.gpus.empty() && check.gpus_needed > 0)
    return skipped("it needs a GPU that CUDA can use");
  if (node.gpus.size() < check.gpus_needed)
    return skipped("it needs ", check.gpus_needed, " GPUs, and this job has ", node.gpus.size());
  if (node.time_left() < shortest_try)
    return skipped("the time is up; raise --timeout");
  return outcome_of([&] { return check.run(node); });
}

int run_checks(Node node, Report report) {
  // An ignored SIGCHLD is inherited, and would hide how the probes end.
  std::signal(SIGCHLD, SIG_DFL);
  report.add("driver", outcome_of([&] { return check_driver(node); }));
  std::vector<std::pair<std::string_view, std::future<Outcome>>> slow;
  for (const Check& check : checks())
    if (!check.slow)
      report.add(check.name, run_check(check, node));
  // An exclusive GPU takes one process at a time.
  const auto when = node.exclusive ? std::launch::deferred : std::launch::async;
  for (const Check& check : checks())
    if (check.slow)
      slow.emplace_back(check.name, std::async(when, run_check, check, std::cref(node)));
  for (auto& [name, outcome] : slow)
    report.add(name, outcome.get());
  return report.finish();
}

} // namespace
} // namespace gpubind::selftest

int gpubind::selftest_command(Invocation& call) {
  using namespace selftest;
  return run_checks(Node(command_file(), std::chrono::seconds(call.request.timeout)),
                    Report(call.request.json));
}
