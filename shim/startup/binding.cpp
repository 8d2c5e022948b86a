#include "startup/binding.hpp"

#include "ask/answer.hpp"
#include "common/executable.hpp"
#include "common/kernel.hpp"
#include "common/undo_record.hpp"
#include "interpose/elf.hpp"
#include "process/state.hpp"
#include "startup/restart.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

bool imports_offload_choice(const Object& object) {
  const Object::Symbol* symbols = object.symbols();
  const char* strings = object.strings();
  for (const auto references : {object.call_references(), object.data_references()})
    for (const Object::Relocation& reference : references)
      if (const Object::Symbol& symbol = symbols[ELF64_R_SYM(reference.r_info)];
          symbol.st_shndx == SHN_UNDEF && sets_offload_device(strings + symbol.st_name))
        return true;
  return false;
}

// Starts the rank again with a record that holds no CPUs. Without that record, each of the rank's
// children would take itself for a new rank, ask again, and repeat the warning.
void restart_unbound(Words arguments, const char* const* environment, const Rank& rank) {
  const Variables variables(environment);
  std::array<char, 1024> seen_buffer{};
  Writer seen(seen_buffer);
  write_seen(seen, variables);
  Record record;
  record.rank = rank.local;
  record.seen = seen.text();
  record.peer = PeerMode::off;
  std::array<char, 2048> buffer{};
  Writer change(buffer);
  write_record(change << key::set << " " << record_variable << "=", record);
  restart(arguments, environment, as_field(change));
}

// Gives this process the lease, the CPUs and the memory policy of the answer, and executes it again
// with the new variables. If that fails, the process gets back the CPUs and the policy that it had.
void apply_answer(const CommandAnswer& answer, Words arguments, const char* const* environment) {
  if (answer.lease() >= 0 && copy_for_program(answer.lease()) >= 0)
    close(answer.lease());
  const CpuSet cpus_before = get_affinity();
  const MemoryPolicy memory_before = get_memory_policy();
  const auto cpus = find_value(answer.fields(), key::cpus);
  const auto memory = find_value(answer.fields(), key::memory);
  if (cpus)
    set_affinity(CpuSet::parse(*cpus).value_or(cpus_before));
  if (memory)
    replace_memory_policy(parse_memory_policy(*memory));
  restart(arguments, environment, answer.fields());
  if (cpus)
    set_affinity(cpus_before);
  if (memory)
    replace_memory_policy(memory_before);
}

// Returns only if the process could not be bound, with the reason.
std::string_view try_to_bind(Words command, Words arguments, const char* const* environment) {
  constexpr std::string_view cannot_restart =
      "this process cannot be started again (use `gpubind --` for it)";
  if (arguments.empty())
    return cannot_restart;
  std::array<char, 24> pid{};
  Writer(pid) << getpid();
  std::array<char, 24> skip{};
  Writer(skip) << command.size() - arguments.size();
  std::array<char, 32> traits{};
  Writer(traits) << (has_library_that_picks_gpu() ? trait::library_picks_gpu : "") << ","
                 << (adopts_orphans() ? trait::adopts_orphans : "");
  const std::array<const char*, 5> question{"start", pid.data(), traits.data(), skip.data(),
                                            executed_path()};
  const CommandAnswer answer(question, command, environment);
  if (answer.ends_with(outcome::stop)) // the command has printed why
    _exit(exit_failure);
  if (answer.broke_off_while_leasing())
    refuse("the process that was taking the GPU lease was killed; start the job again");
  if (!answer.ends_with(outcome::ok))
    return answer.problem();
  apply_answer(answer, arguments, environment);
  return cannot_restart;
}

} // namespace

bool is_unasked(Variables variables) {
  // If the process is bound, its record has the answer. Otherwise, in a site's mode, look for a
  // variable by which the user has asked for gpubind.
  const Record* record = known_record();
  if (!variables.get(site_mode_variable) || (record != nullptr && !record->cpus.empty()))
    return record != nullptr && record->quiet;
  return !variables.get("GPUBIND_MODE") && !variables.get("GPUBIND_GPUS") &&
         !variables.get(undo_variable);
}

bool has_library_that_picks_gpu() {
  // Most programs have neither runtime, and that is quick to see.
  const auto is_runtime = [](const Object& object) {
    return object.definition("omp_set_default_device") != nullptr ||
           object.definition("acc_set_device_num") != nullptr;
  };
  return find_object(is_runtime) && find_object(imports_offload_choice);
}

// It is not inlined, so that the processes which need no plan do not pay for its stack.
__attribute__((noinline)) void bind_and_restart(const Rank& rank, Words command,
                                                const char* const* environment) {
  const Words arguments = restart_arguments(command);
  const std::string_view problem = try_to_bind(command, arguments, environment);
  if (!rank)
    return;
  const bool stop = Variables(environment).is_on("GPUBIND_STRICT");
  std::array<char, 256> buffer{};
  Writer text(buffer);
  text << problem << (stop ? "" : ", so this rank runs unbound");
  if (stop || !is_unasked(Variables(environment)))
    write_message(rank.local, stop ? "error" : "warning", text.text());
  if (stop)
    _exit(exit_failure);
  restart_unbound(arguments, environment, rank);
}

} // namespace gpubind
