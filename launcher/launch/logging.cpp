#include "launch/logging.hpp"

#include "common/log.hpp"
#include "common/program_file.hpp"
#include "job/identity.hpp"
#include "os/cgroup.hpp"
#include "os/files.hpp"
#include "planner/steps.hpp"

namespace gpubind {
namespace {

// Makes `text` fit for a field of the record, where a semicolon would end the field.
std::string log_word(std::string_view text) {
  constexpr size_t longest = 255;
  return replace_all(text.substr(0, longest), ";", "?");
}

// We look at the file's first bytes and not at its permissions, because a log that users share may
// well have the mode 777.
bool is_program(const std::string& path) {
  const char* name = path.c_str();
  const ProgramFile file(Words(&name, 1), name);
  return file.is_binary() || !file.script().empty();
}

const std::string& own_name() {
  static const std::string name = log_word(user_name(getuid()));
  return name;
}

std::string log_path(const Request& request) {
  return replace_all(replace_all(request.log, "{host}", host_name()), "{user}", own_name());
}

} // namespace

LogFields::LogFields(const Invocation& call, const Target& target, const Decision& decision)
    : report_(call.request.report) {
  if (!report_ && call.request.log.empty())
    return;
  const Job& job = decision.job;
  const Plan& plan = decision.plan;
  quota_ = find_throttled_group(call.root());
  is_on_gpus_socket_ =
      plan.own().cpus.meets(decision.machine->socket_cpus(cpus_next_to(plan.own().gpus)));
  // If a wrapper script has narrowed the visible list, this plan sees only the rank's own GPUs. The
  // record of the first plan still has the number of the whole job's.
  const bool wrapped = decision.has_wrappers_list && call.earlier.record;
  gpu_count_ = wrapped ? call.earlier.record->gpu_count : plan.gpu_count;
  // The mode observe gives a rank no GPU. To have something to judge by, we expect rank r on GPU r
  // modulo the number of GPUs, as the mode safe does.
  if (const auto& gpus = job.gpus.allowed; call.request.mode == RunMode::observe && !gpus.empty()) {
    gpu_count_ = static_cast<int>(gpus.size());
    if (const int rank = job.rank ? static_cast<int>(*job.rank) : -1; rank >= 0) {
      expected_gpu_ = identify(gpus[rank % gpu_count_]);
      taken_gpus_ = join(std::span(gpus).first(std::min(std::max(job.size, rank), gpu_count_)), ",",
                         identify);
    }
  }
  if (call.request.log.empty())
    return;
  // A process with no command to start is already running, and has made itself a rank. It is the
  // one that starts the other ranks, so we identify the job by it and not by a launcher above it.
  const bool started_as_rank = !target.program.target.empty();
  const JobIdentity identity = identify_job(call.process, started_as_rank ? target.rank : Rank{},
                                            call.environment, call.ancestors);
  job_ = log_word(identity.job);
  step_ = identity.step;
  user_ = own_name();
  log_ = log_path(call.request);
}

void LogFields::add_to(Record& record) const {
  record.report = report_;
  record.log = log_;
  record.job = job_;
  record.step = step_;
  record.user = user_;
  record.gpu_count = gpu_count_;
  record.is_on_gpus_socket = is_on_gpus_socket_;
  record.quota_cgroup = contains(quota_, ";") ? std::string_view() : quota_;
  record.expected_gpu = expected_gpu_;
  record.other_ranks_gpus = taken_gpus_.empty() ? record.other_ranks_gpus : taken_gpus_;
}

void check_logging(const Invocation& call, Remarks& remarks) {
  const Request& request = call.request;
  const auto is_flag = [&](std::string_view name) {
    return std::ranges::count(call.arguments.flags, find_option(name), &Setting::option) > 0;
  };
  if (is_flag("log") && is_program(request.log))
    fail("--log names the program ", quote(request.log), "; write `--log FILE -- command`");
  if (call.rank.local > 0) // one note for each node is enough
    return;
  if (request.no_shim && (request.report || is_flag("log")))
    remarks.add(Severity::note, Code{"report-needs-shim"},
                "only the shim sees which GPU a process uses; leave --no-shim out");
  if (request.log.empty() || !is_flag("log"))
    return;
  const std::string path = log_path(request);
  if (path == system_log ? !exists("/dev/log") : !can_write(path))
    remarks.add(Severity::note, Code{"log-missing"}, "cannot write to ", quote(path),
                " here, so the job runs with no log; give --log another file");
}

void log_start(const Invocation& call, const Target& target, const Environment& bound) {
  const EarlierBinding& earlier = call.earlier;
  // A rank that is planned a second time, as behind a wrapper script, has its line already.
  const bool has_line =
      earlier.nesting == Nesting::same && earlier.record && !earlier.record->log.empty();
  if (call.request.log.empty() || target.role != Role::rank || has_line ||
      target.program.target.empty())
    return;
  // A static buffer need not be cleared, so the launch pays only for the pages that the line uses.
  static std::array<char, max_log_line> buffer;
  if (const std::optional<Record> record = parse_record(bound.text(record_variable)))
    write_log(*record, {"start", call.process, base_name(target.program.target[0]), record->cpus},
              buffer);
}

} // namespace gpubind
