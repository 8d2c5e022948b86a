// The C functions of gpubind.h.

#include "api/gpubind.h"
#include "api/self.hpp"
#include "common/build_config.hpp"
#include "options/arguments.hpp"
#include "os/files.hpp"
#include "output/json.hpp"

#include <list>
#include <mutex>
#include <utility>

struct gpubind_result {
  gpubind_status status = GPUBIND_OK;
  std::string message;
  std::string json;
  std::vector<gpubind_rank> ranks;
  std::list<std::string> texts; // that `ranks` point into
};

namespace gpubind {
namespace {

using Result = gpubind_result;

Invocation invocation_of(const char* const* options, Command command) {
  std::vector<std::string> words;
  while (options != nullptr && *options != nullptr)
    words.emplace_back(*options++);
  Arguments arguments = parse_options(words, command);
  for (const Setting& flag : arguments.flags)
    if (has_field("dry-run,json,svg,emit", flag.option->name))
      fail(flag.option->name, " is for the command alone; leave it out");
  return {std::move(arguments), copy_environment()};
}

void refuse_if_strict(const Invocation& call, const Remarks& remarks) {
  for (const Remark& remark : remarks)
    if (call.request.strict && remark.severity == Severity::degraded)
      fail(remark.text, " (an error under strict)");
}

void describe(Result& result, const Plan& plan, const Remarks& remarks) {
  const auto keep = [&](std::string text) {
    return result.texts.emplace_back(std::move(text)).c_str();
  };
  for (const Placement& rank : plan.ranks)
    result.ranks.push_back({rank.rank ? static_cast<int>(*rank.rank) : -1,
                            rank.gpus.empty() ? -1 : static_cast<int>(rank.home),
                            keep(join(rank.gpus, ",", identify)), keep(cat(rank.cpus)),
                            keep(cat(rank.memory_nodes))});
  result.json = plan_json(plan, remarks);
  for (const Remark& remark : remarks)
    if (remark.severity == Severity::degraded)
      result.message += remark.text + "\n";
}

void plan(Result& result, const char* const* options) {
  const Invocation call = invocation_of(options, Command::plan);
  const Decision decision = decide_plan(call);
  refuse_if_strict(call, all_remarks(decision.plan));
  describe(result, decision.plan, all_remarks(decision.plan));
}

void bind(Result& result, const char* const* options) {
  if (const std::string_view runtime = started_runtime(); !runtime.empty()) {
    result.status = GPUBIND_TOO_LATE;
    result.message = cat(runtime, " has started, so it is too late to choose a GPU; bind before ",
                         "the first call to it, even one like torch.cuda.is_available()\n");
    return;
  }
  FreshStart start;
  const Invocation call = invocation_of(options, Command::run);
  if (call.request.wait) // it would print that it waits
    fail("wait is for the command alone; try again later, or start the program with `gpubind --`");
  // The program is known by its file, as it would be behind the command.
  const std::string program = read_link("/proc/self/exe");
  const std::array command{program.c_str()};
  const std::optional<Decision> decision = decide(call, {.command = command, .path = program});
  if (!decision)
    fail("this program starts ranks, and has no place of its own; bind in each rank");
  Plan own = decision->plan;
  own.ranks = {decision->plan.own()};
  own.own_row = 0;
  Remarks remarks = own.remarks;
  remarks.add_all(own.own().remarks);
  refuse_if_strict(call, remarks);
  bind_running_process(call, *decision, remarks);
  start.keep();
  for (const std::string& need : left_to_shim(call, *decision)) {
    result.status = GPUBIND_NEEDS_SHIM;
    result.message += need + "\n";
  }
  describe(result, own, remarks);
}

Result* answer(void (*work)(Result&, const char* const*), const char* const* options) noexcept try {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto result = std::make_unique<Result>();
  try {
    work(*result, options);
  } catch (const std::exception& error) {
    *result = {GPUBIND_ERROR, error.what(), {}, {}, {}};
  }
  if (result->message.ends_with('\n'))
    result->message.pop_back();
  return result.release();
} catch (const std::exception&) {
  return nullptr;
}

} // namespace
} // namespace gpubind

gpubind_result* gpubind_bind(const char* const* options) {
  return gpubind::answer(gpubind::bind, options);
}

gpubind_result* gpubind_plan(const char* const* options) {
  return gpubind::answer(gpubind::plan, options);
}

gpubind_status gpubind_status_of(const gpubind_result* result) {
  return result != nullptr ? result->status : GPUBIND_ERROR;
}

const char* gpubind_message(const gpubind_result* result) {
  return result != nullptr ? result->message.c_str() : "out of memory; raise the memory limit";
}

const gpubind_rank* gpubind_rank_at(const gpubind_result* result, int index) {
  const bool has = result != nullptr && index >= 0 && std::cmp_less(index, result->ranks.size());
  return has ? &result->ranks[index] : nullptr;
}

const char* gpubind_json(const gpubind_result* result) {
  return result != nullptr ? result->json.c_str() : "";
}

void gpubind_free(gpubind_result* result) {
  delete result;
}

const char* gpubind_version() {
  return gpubind::version;
}
