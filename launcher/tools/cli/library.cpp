// `gpubind-library`: answers the C library.

#include "tools/cli/commands.hpp"
#include "common/library_protocol.hpp"
#include "launch/exec.hpp"
#include "launch/handoff.hpp"
#include "tools/output/json.hpp"

#include <csignal>

namespace gpubind {
namespace {

// As gpubind.h has them.
constexpr int status_ok = 0;
constexpr int status_needs_shim = 1;
constexpr int status_error = -2;

struct Answer {
  std::string text;
  Descriptor lease = Descriptor();
};

template <class... Parts>
std::string fields(const Parts&... parts) {
  return (cat(parts, '\0') + ...);
}

// The parts of the plan that only the shim can carry out, each with its cure.
std::vector<std::string> left_to_shim(const Invocation& call, const Decision& decision) {
  const Plan& plan = decision.plan;
  const Placement& own = plan.own();
  // A shim that was loaded with this very plan does all of it.
  if (const auto& record = call.earlier.record;
      record && contains(call.inherited.text("LD_PRELOAD"), "libgpubind.so") &&
      record->rank == (own.rank ? static_cast<int>(*own.rank) : -1) && call.arguments.flags.empty())
    return {};
  std::vector<std::string> needs;
  constexpr std::string_view or_command = ", or start the program with `gpubind --`";
  for (const Setting& flag : call.arguments.flags)
    if (has_field("steer,peer,render,log,report", flag.option->name) &&
        to_lower(flag.value) != "off")
      needs.push_back(cat(flag.option->name, " needs the shim; leave it out", or_command));
  if (!plan.moves.empty() && !own.rank && own.gpus.size() > 1)
    needs.push_back(cat("this process has several GPUs, and only the shim can move its workers ",
                        "next to the ones that they use; name one with `gpus`", or_command));
  // Whoever names a view knows what the program will see.
  const bool first = own.rank.value_or(LocalRank{}) == LocalRank{};
  if (call.request.view == View::automatic && !plan.keeps_view && !own.gpus.empty() && !first)
    needs.push_back(cat("without the shim the program must choose device ",
                        static_cast<int>(own.home), " itself; give the view `", word_for(plan.view),
                        "` to say that it does", or_command));
  return needs;
}

std::string describe(const Plan& plan, const Remarks& remarks, std::vector<std::string> lines) {
  const int status = lines.empty() ? status_ok : status_needs_shim;
  for (const Remark& remark : remarks)
    if (remark.severity == Severity::degraded)
      lines.push_back(remark.text);
  std::string text = fields(status, join(lines, "\n"), plan_json(plan, remarks), plan.ranks.size());
  for (const Placement& rank : plan.ranks)
    text += fields(rank.rank ? static_cast<int>(*rank.rank) : -1,
                   rank.gpus.empty() ? -1 : static_cast<int>(rank.home),
                   join(rank.gpus, ",", identify), rank.cpus, rank.memory_nodes);
  return text;
}

// This process binds itself, which shows what the kernel allows. The library then does the same.
Answer bind(const Invocation& call, const char* program) {
  const std::array command{program};
  const Target target = examine(call, command, program);
  Remarks remarks;
  std::optional<Decision> decision = decide(call, target, remarks);
  if (!decision)
    fail("this program starts ranks, and has no place of its own; bind in each rank");
  Plan own = decision->plan;
  own.ranks = {decision->plan.own()};
  own.own_row = 0;
  remarks.add_all(own.remarks);
  remarks.add_all(own.own().remarks);
  bind_this_process(own, decision->request, decision->given.our_policy, remarks);
  call.check(remarks);
  const MemoryPolicy memory = get_memory_policy();
  std::string text =
      describe(own, remarks,
               call.request.unbind ? std::vector<std::string>{} : left_to_shim(call, *decision));
  text += fields(own.own().cpus, word_for(memory.mode), memory.nodes);
  const Environment bound = bound_environment(call, target, *decision);
  for (const char* entry : bound.entries())
    text += fields(entry);
  return {text, std::move(decision->lease.connection)};
}

Answer answer(std::span<char* const> argv) {
  constexpr size_t first_option = 5;
  if (argv.size() < first_option)
    fail("this program is for gpubind's C library; run `gpubind --help`");
  const std::string_view verb = argv[1];
  Arguments arguments = parse_options({argv.begin() + first_option, argv.end()},
                                      verb == "plan" ? Command::plan : Command::run);
  for (const Setting& flag : arguments.flags)
    if (has_field("dry-run,json,svg,emit,unbind", flag.option->name))
      fail(flag.option->name, " is for the command alone; leave it out");
  Invocation call(std::move(arguments), Environment(environ), getppid());
  call.request.unbind = verb == "unbind";
  call.replaced_lease = parse_number(argv[3]).value_or(-1);
  call.asked_at = parse_number<int64_t>(argv[4]).value_or(0);
  call.on_wait = [] { send_message(STDIN_FILENO, waiting_message); };
  if (verb != "plan")
    return bind(call, argv[2]);
  const Decision decision = decide_plan(call);
  const Remarks remarks = all_remarks(decision.plan);
  call.check(remarks);
  return {describe(decision.plan, remarks, {})};
}

} // namespace

int answer_library(std::span<char* const> argv) {
  // A signal to the whole job is for the program to handle. Ctrl-C must also end a thread's wait.
  sigset_t signals;
  sigfillset(&signals);
  sigdelset(&signals, SIGINT);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Answer found;
  try {
    found = answer(argv);
  } catch (const std::exception& error) {
    found.text = fields(status_error, error.what());
  }
  const Descriptor file = memory_file(found.text);
  std::vector<int> descriptors{file.get()};
  if (found.lease)
    descriptors.push_back(found.lease.get());
  return send_message(STDIN_FILENO, answer_message, descriptors) ? 0 : exit_failure;
}

} // namespace gpubind
