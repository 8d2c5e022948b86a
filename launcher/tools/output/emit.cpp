#include "tools/output/emit.hpp"

#include "planner/steps.hpp"

namespace gpubind {
namespace {

std::string hex_mask(const CpuSet& bits) {
  std::string digits;
  for (const auto word : bits.words())
    digits.insert(0, to_hex(word, 2 * sizeof word));
  return "0x" + digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1));
}

// Returns the numbers by which --gpu-bind names a rank's GPUs. Slurm copies them into the visible
// list. So if the job's list names a GPU by a number, we use that number, and otherwise its index.
CpuSet gpu_numbers(const Placement& rank) {
  CpuSet numbers;
  for (const GrantedGpu& granted : rank.gpus)
    if (const auto number = parse_number(granted.name); number || granted.gpu != nullptr)
      numbers.add(number ? *number : granted.gpu->index);
  if (numbers.empty())
    fail("srun's --gpu-bind cannot express a rank with no GPU index; use --emit sh");
  return numbers;
}

std::string numactl_flag(MemoryMode mode, const NodeSet& nodes) {
  if (mode == MemoryMode::prefer)
    return cat(nodes.count() == 1 ? "--preferred=" : "--preferred-many=", nodes);
  if (mode == MemoryMode::none)
    return "";
  return cat(mode == MemoryMode::bind ? "--membind=" : "--interleave=", nodes);
}

// Returns one rank's branch of the script's `case` statement. A variable that is only a default is
// set only if the user has not set it.
std::string script_case(const Placement& rank, MemoryMode memory) {
  std::string text = cat(rank.rank.value_or(LocalRank{}), ")\n");
  for (const Assignment& variable : rank.variables) {
    if (variable.is_default)
      text += cat("  [ -n \"${", variable.name, "-}\" ] ||");
    text += cat(variable.is_default ? " " : "  ", "export ", variable.name, "=",
                shell_word(variable.value), "\n");
  }
  return cat(text, "  gpubind_memory=", shell_word(numactl_flag(memory, rank.memory_nodes)),
             "\n  ;;\n");
}

} // namespace

std::string shell_word(std::string_view text) {
  const bool plain = std::ranges::all_of(text, [](char c) {
    return is_digit(c) || (lower(c) >= 'a' && lower(c) <= 'z') || contains("_-.,:/", {&c, 1});
  });
  return plain && !text.empty() ? cat(text) : cat("'", replace_all(text, "'", "'\\''"), "'");
}

std::string terminal_word(std::string_view text) {
  const auto is_control = [](char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; };
  if (std::ranges::none_of(text, is_control))
    return shell_word(text);
  const auto spell = [&](char c) {
    return is_control(c) ? cat("\\x", to_hex(c, 2)) : cat(c == '\\' || c == '\'' ? "\\" : "", c);
  };
  return cat("$'", join(text, "", spell), "'");
}

std::string emit_srun_flags(const Plan& plan) {
  std::string flags = "--cpu-bind=mask_cpu:" +
                      join(plan.ranks, ",", [](const Placement& r) { return hex_mask(r.cpus); });
  if (plan.gpu_count == 0 || plan.view == View::all)
    return flags + "\n";
  if (std::ranges::all_of(plan.ranks, [](const Placement& r) { return r.gpus.size() == 1; }))
    return cat(flags, " --gpu-bind=map_gpu:", join(plan.ranks, ",", gpu_numbers), "\n");
  return cat(flags, " --gpu-bind=mask_gpu:",
             join(plan.ranks, ",", [](const Placement& r) { return hex_mask(gpu_numbers(r)); }),
             "\n");
}

std::string emit_rankfile(const Machine& machine, const Plan& plan, const CpuSet& cpuset,
                          std::string_view host) {
  const std::vector<Core> cores = cores_within(machine, cpuset);
  std::string text;
  for (const Placement& rank : plan.ranks) {
    CpuSet slots;
    for (size_t core = 0; core < cores.size(); ++core)
      if (std::ranges::any_of(cores[core].cpus, [&](int cpu) { return rank.cpus.has(cpu); }))
        slots.add(static_cast<int>(core));
    text += cat("rank ", rank.rank.value_or(LocalRank{}), "=", host, " slot=", slots, "\n");
  }
  return text;
}

std::string emit_script(const Plan& plan) {
  const std::string candidates = join(job_launchers(), " ", [](const JobLauncher& launcher) {
    return cat("\"${", launcher.rank_variable, "-}\"");
  });
  // The script takes the first rank variable that holds only digits. That skips LOCAL_RANK=-1,
  // which some programs set to say that they are not distributed.
  return cat("#!/bin/sh\n# Binds one rank of ", plan.ranks.size(),
             " on a node, then runs its arguments. Made by `gpubind plan`.\nfor gpubind_rank in ",
             candidates, R"( 0; do
  case $gpubind_rank in '' | *[!0-9]*) ;; *) break ;; esac
done
case $gpubind_rank in
)",
             join(plan.ranks, "", [&](const Placement& r) { return script_case(r, plan.memory); }),
             R"(*)
  echo "gpubind: this script has no place for this rank; make it again with --ranks" >&2
  exit 125
  ;;
esac
taskset -pc "$GPUBIND_PLACED_CPUS" $$ >/dev/null || exit 125
if [ $# -gt 0 ]; then
  if [ -n "$gpubind_memory" ] && numactl "$gpubind_memory" true >/dev/null 2>&1; then
    exec numactl "$gpubind_memory" -- "$@"
  fi
  exec "$@"
fi
)");
}

} // namespace gpubind
