// gpubind-tools: the subcommands, and the helpers that load hwloc or a GPU's driver. Users do not
// call it. `gpubind` executes it, with the arguments that the user typed.

#include "cli/exit_status.hpp"
#include "common/protocol.hpp"
#include "os/files.hpp"
#include "os/tools_helper.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/help.hpp"

namespace gpubind {
namespace {

int dispatch_tool(std::span<char* const> argv) {
  if (argv.size() > 2 && argv[1] == helper_flag)
    return helper_main(argv.subspan(2));
  if (argv.size() > 2 && argv[1] == std::string_view(ask_flag) &&
      argv[2] == std::string_view("library"))
    return answer_library(argv.subspan(3));
  Arguments arguments = parse_arguments(argv);
  if (arguments.command == Command::help) {
    print(help_text(arguments.topic));
    return 0;
  }
  Invocation call(std::move(arguments), Environment(environ));
  switch (call.arguments.command) {
  case Command::plan:
    return plan_command(call);
  case Command::status:
    return status_command(call);
  case Command::fix:
    return fix_command(call);
  case Command::report:
    return report_command(call);
  case Command::compare:
    return compare_command(call);
  case Command::doctor:
    return doctor_command(call);
  case Command::selftest:
    return selftest_command(call);
  case Command::bandwidth:
    return bandwidth_command(call);
  default:
    if (!call.request.dry_run)
      fail("this program is a part of gpubind; run `gpubind` in its place");
    return dry_run_command(call);
  }
}

} // namespace
} // namespace gpubind

int main(int argc, char** argv) {
  return gpubind::exit_status_of(gpubind::dispatch_tool, {argv, static_cast<size_t>(argc)});
}
