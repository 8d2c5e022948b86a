// `gpubind selftest` tells whether gpubind works on this node, with this driver.

#include "common/build_config.hpp"
#include "os/files.hpp"
#include "tools/checks/results_json.hpp"
#include "tools/cli/commands.hpp"
#include "tools/output/style.hpp"

#include <gnu/libc-version.h>
#include <sys/utsname.h>

namespace gpubind {
namespace {

std::string_view selftest_word(checks::Status status) {
  return status == checks::Status::skip ? "skipped" : word_for(status);
}

void print_selftest_line(const checks::Result& result) {
  print(cat(pad(selftest_word(result.outcome.status), 9), pad(result.name, 17),
            result.outcome.detail, "\n"));
}

// Users paste the report into a bug, so it names the system.
std::string describe_system() {
  utsname names{};
  uname(&names);
  return cat(names.machine, ", Linux ", names.release, ", glibc ", gnu_get_libc_version());
}

// The manual promises an end within two minutes, or within four times --timeout if that is more. We
// stop a little before that, which leaves time to kill the last job and to print the report.
std::chrono::seconds time_for_selftest(std::chrono::seconds limit) {
  using std::chrono::seconds;
  return std::max(seconds(120), 4 * limit) * 115 / 120;
}

} // namespace

int selftest_command(Invocation& call) {
  using checks::Status;
  const std::chrono::seconds limit(call.request.timeout);
  const checks::Node node{.limit = limit,
                          .root = call.root(),
                          .deadline = checks::Node::Clock::now() + time_for_selftest(limit)};
  const bool json = call.request.json;
  if (!json)
    print(cat("gpubind ", version, " on ", describe_system(), "\n"));
  const std::vector<checks::Result> results =
      run_checks(Command::selftest, node, json ? nullptr : print_selftest_line);

  const size_t failures = count_with_status(results, Status::fail);
  if (json) {
    // Unlike the other JSON documents, this one is indented.
    const Json document{{"version", json_version},
                        {"ok", failures == 0},
                        {"gpubind", version},
                        {"system", describe_system()},
                        {"checks", results_json(results, selftest_word)}};
    print(document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  } else {
    print(cat(count_with_status(results, Status::ok), " ok, ", failures, " failed, ",
              count_with_status(results, Status::skip), " skipped\n"));
  }
  return failures == 0 ? 0 : 1;
}

} // namespace gpubind
