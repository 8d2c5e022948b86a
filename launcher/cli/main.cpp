// gpubind: puts each process of a GPU job on its GPU, with the cores, memory and NIC next to it.

#include "cli/commands.hpp"
#include "common/build_config.hpp"
#include "common/library_protocol.hpp"
#include "lease/helper.hpp"
#include "tools/cli/help.hpp"
#include "os/files.hpp"

namespace gpubind {
namespace {

int dispatch(std::span<char* const> argv) {
  // The helpers are this same program, started under other names.
  if (!argv.empty() && argv[0] == lease_helper_name)
    return run_lease_helper();
  if (!argv.empty() && argv[0] == library_helper_name)
    return answer_library(argv);
  Arguments arguments = parse_arguments(argv);
  const Command command = arguments.command;
  if (command == Command::help || command == Command::version) {
    print(command == Command::help ? help_text(arguments.topic) : cat("gpubind ", version, "\n"));
    return 0;
  }
  if (command == Command::resume)
    return resume_command(std::move(arguments));
  if (command == Command::record)
    return record_command(std::move(arguments));
  if (command == Command::compare)
    return compare_command(argv);
  Invocation call(std::move(arguments), Environment(environ));
  switch (command) {
  case Command::plan:
    return plan_command(call);
  case Command::status:
    return status_command(call);
  case Command::fix:
    return fix_command(call);
  case Command::selftest:
    return selftest_command(call);
  case Command::doctor:
    return doctor_command(call);
  case Command::bandwidth:
    return bandwidth_command(call);
  case Command::report:
    return report_command(call);
  default:
    return run_command(call);
  }
}

void report_error(std::string_view text) {
  const Rank rank = find_rank(Variables(environ));
  write_message(rank && rank.bad_variable.empty() ? rank.local : -1, "error", text);
}

} // namespace
} // namespace gpubind

int main(int argc, char** argv) {
  using namespace gpubind;
  try {
    return dispatch({argv, static_cast<size_t>(argc)});
  } catch (const Error& error) {
    report_error(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    report_error("out of memory; raise the job's memory limit");
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return exit_failure;
}
