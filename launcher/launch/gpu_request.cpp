#include "launch/gpu_request.hpp"

#include "common/build_config.hpp"
#include "common/kernel.hpp"
#include "common/program_file.hpp"
#include "job/visible.hpp"
#include "launch/picked_gpus.hpp"
#include "machine/load.hpp"
#include "os/installed.hpp"

namespace gpubind {
namespace {

// Returns the reason why a launcher's ranks will not load the shim, or an empty string if they
// will.
std::string why_ranks_lack_shim(const Invocation& call, const Target& target) {
  if (call.request.no_shim)
    return "--no-shim is given";
  if (call.environment.variables().is_on(disable_variable))
    return cat(disable_variable, " is set");
  if (shim_file().empty())
    return cat(shim_name, " is not beside gpubind");
  const Words task = target.line.task;
  if (!task.empty() &&
      ProgramFile(task, search_program(task[0], call.environment).c_str()).is_static())
    return cat(base_name(task[0]), " is linked statically");
  return "";
}

// Returns whether a scheduler has granted the job only some of the GPUs that it sees on this node.
bool has_grant_to_enforce(const Invocation& call) {
  if (call.request.mode != RunMode::normal)
    return false;
  Remarks unused;
  const Machine machine = load_machine(call.machine_source({}));
  return read_gpu_allowance(machine, call.environment, call.request, 0, unused).unenforced;
}

// Returns whether the command is like `env -i ./a.out`, which drops both the visible list and the
// shim. It does not count if it sets a list again, as `env -i CUDA_VISIBLE_DEVICES=0 ./a.out` does.
bool clears_variables(const Invocation& call, const Program& program) {
  const Words command = call.arguments.operands;
  const Words wrappers = command.first(command.size() - program.target.size());
  const auto clears = [](std::string_view name, std::string_view option) {
    return base_name(name) == "env" && has_field("-,-i,--ignore-environment", option);
  };
  return std::ranges::adjacent_find(wrappers, clears) != wrappers.end() &&
         std::ranges::none_of(wrappers, [](std::string_view word) {
           return ends_with_gpu_list(take_field(word, '='));
         });
}

} // namespace

std::pair<std::string, std::string> identities_of(const std::vector<GrantedGpu>& gpus) {
  if (!std::ranges::all_of(gpus, &GrantedGpu::gpu))
    return {};
  const auto uuid_of = [](const GrantedGpu& granted) { return granted.gpu->uuid; };
  return {join(gpus, ",", identify),
          std::ranges::count(gpus, "", uuid_of) == 0 ? join(gpus, ",", uuid_of) : ""};
}

RequestFields::RequestFields(const Invocation& call, const Decision& decision) {
  const EarlierBinding& earlier = call.earlier;
  const Record above = earlier.record.value_or(Record{});
  // Keep the inherited limit unless this process has made a request of its own. A rank may see only
  // a part of its job's GPUs, but it is still free to use the rest.
  if (!above.requested.empty() && !is_new_request(call) && !decision.lease.connection)
    std::tie(gpus_, uuids_) = std::tie(above.requested, above.requested_uuids);
  else
    std::tie(gpus_, uuids_) = identities_of(decision.requested);
  if (decision.lease && !decision.requested.empty()) {
    lease_ = holder_name(decision.requested[0], decision.lease.tag);
    network_ = network_namespace();
  } else {
    lease_ = above.lease;
    network_ = above.lease_network;
  }
  lacks_lease_ = call.request.free_gpus && earlier.from_command && earlier.lease.empty() &&
                 !decision.lease && !decision.job.rank;
}

void RequestFields::add_to(Record& record) const {
  record.requested = gpus_;
  record.requested_uuids = uuids_;
  record.lease = lease_;
  record.lease_network = network_;
  record.lacks_lease = lacks_lease_;
}

void check_request_holds(const Invocation& call, const Target& target, bool has_list) {
  const Program& program = target.program;
  const bool asks = !call.request.gpus.empty() || call.request.free_gpus;
  if (!(asks || has_unenforced_grant(call.environment)) ||
      std::ranges::any_of(program.target, is_gpubind))
    return;
  if (asks && call.arguments.command == Command::run && clears_variables(call, program))
    fail("--gpus cannot hold, since `env -i` drops the visible list; put that in front of gpubind");
  std::string_view launcher = program.unbound_launcher;
  std::string cause;
  if (facts_of_name(launcher, {}, call.request.programs).has(Fact::schedules)) {
    cause = "LD_PRELOAD is replaced";
  } else if (program.target_facts.has(Fact::starts_ranks) &&
             (!has_list || target.line.hosts != Hosts::this_node)) {
    launcher = base_name(program.target[0]);
    cause = why_ranks_lack_shim(call, target);
  }
  if (!cause.empty() && (asks || has_grant_to_enforce(call)))
    fail(asks ? "--gpus" : "the scheduler's grant of GPUs", " cannot hold for the ranks that ",
         launcher, " starts, since ", cause, "; put gpubind after the launcher, as in `", launcher,
         " gpubind", asks ? " --gpus ..." : "", " -- ./a.out`");
}

} // namespace gpubind
