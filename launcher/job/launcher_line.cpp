#include "job/launcher_line.hpp"

#include "common/command_line.hpp"
#include "common/rank.hpp"
#include "job/program.hpp"
#include "planner/error.hpp"

#include <utility>

namespace gpubind {
namespace {

// Each text is a list. Options are written with `-` for `_`.
struct Syntax {
  std::string_view names;
  std::string_view per_node = {};   // the options that count a node's ranks
  std::string_view total = {};      // the job's ranks
  std::string_view nodes = {};      // and its nodes
  std::string_view hosts = {};      // those that list the job's nodes
  std::string_view host_files = {}; // or name a file of them
  std::string_view patterns = {}; // those that leave a node's share open, such as one rank a socket
  std::string_view derived = {};  // those from which it works a count out, if it is given none
  std::string_view switches = {}; // those that take no value
  std::string_view pairs = {};    // those that take two
  // Those whose value may be the name of a program, as in `--map-by node`. If there is such a list,
  // a program's name after any other unknown option is the ranks' own program.
  std::string_view named_values = {};
  bool joins = false;            // it takes `-ln4` for `-l -n 4`
  std::optional<int> usual = {}; // a node's ranks if nothing counts them
};

constexpr std::array<Syntax, 7> syntaxes{{
    {.names = "torchrun,torch.distributed.run,torch.distributed.launch",
     .per_node = "--nproc-per-node,--nproc",
     .switches = "--standalone,--no-python,--run-path,--use-env,--module,-m",
     .usual = 1},
    {.names = "deepspeed",
     .per_node = "--num-gpus,--num-accelerators",
     .derived = "-i,--include,-e,--exclude,-H,--hostfile",
     .switches = "--module,--no-python,--no-local-rank,--bind-cores-to-rank",
     .usual = 0},
    {.names = "accelerate,accelerate-launch,accelerate.commands.launch",
     .total = "--num-processes",
     .nodes = "--num-machines",
     .switches = "launch,--cpu,--multi-gpu,--no-python,--use-deepspeed,--use-fsdp,--module,-m"},
    {.names = "horovodrun",
     .total = "-np,--num-proc",
     .hosts = "-H,--hosts",
     .host_files = "-hostfile,--hostfile",
     .switches = "--gloo,--mpi,--verbose"},
    {.names = "mpirun,mpiexec,orterun,prterun",
     .per_node = "-N,-npernode,--npernode,-ppn,--ppn,-perhost",
     .total = "-n,--n,-np,--np,-c",
     .hosts = "-H,-host,--host,-hosts,--hosts",
     .host_files = "-f,-hostfile,--hostfile,-machinefile,--machinefile,-rf,--rankfile",
     .patterns = "-npersocket,--npersocket,-pernode,--pernode",
     .switches = "-l,-q,-v,--allow-run-as-root,-oversubscribe,--oversubscribe,--report-bindings,"
                 "--tag-output,--display-map,--use-hwthread-cpus,-genvall,-prepend-rank",
     .pairs = "-mca,--mca,--gmca,--prtemca,--pmixmca,-genv,-env",
     .named_values =
         "-map-by,--map-by,-rank-by,--rank-by,-bind-to,--bind-to,-x,-r,-launcher,"
         "-launcher-exec,-bootstrap,-bootstrap-exec,--launch-agent,-rmk,-demux,--output,"
         "--output-filename,--display,--stdin,-wdir,--wdir,-iface"},
    {.names = "srun",
     .per_node = "--ntasks-per-node,--tasks-per-node",
     .total = "-n,--ntasks",
     .nodes = "-N,--nodes",
     .hosts = "-w,--nodelist",
     .derived = "--gpus-per-task,--ntasks-per-gpu,--ntasks-per-socket",
     .switches = srun_switches,
     .joins = true,
     .usual = 1},
    {.names = "flux",
     .per_node = "--tasks-per-node",
     .total = "-n,--ntasks",
     .nodes = "-N,--nodes",
     .switches = "mini,run,submit,-l,-u,-v,-x,--exclusive,--label-io,--unbuffered",
     .joins = true},
}};

struct Counts {
  std::optional<int> per_node;
  std::optional<int> total;
  std::optional<int> nodes;
  bool has_pattern = false;   // an option leaves open how many each node gets
  std::optional<Hosts> hosts; // nothing: no option or variable names any
  bool is_derived = false;

  [[nodiscard]] bool is_on_this_node() const {
    return hosts.value_or(Hosts::this_node) == Hosts::this_node;
  }
};

// Nothing for a word such as torchrun's `cpu`. A range of nodes counts by its start.
std::optional<int> count_in(std::string_view value) {
  if (has_field("gpu,auto", to_lower(value)))
    return 0;
  const auto count = parse_number(take_field(value, '-'));
  return count > 0 ? count : std::nullopt;
}

// The first of each count holds: after a switch that is not known, a later one may be the
// program's.
void read_option(Counts& counts, const Syntax& syntax, std::string_view name,
                 std::string_view value) {
  const auto take = [&](std::optional<int>& count, std::string_view text) {
    count = count ? count : count_in(text);
    counts.is_derived |= !count;
  };
  const auto parts = split(value, ':');
  if (has_field(syntax.per_node, name))
    take(counts.per_node, value);
  else if (has_field(syntax.total, name))
    take(counts.total, value);
  else if (has_field(syntax.nodes, name))
    take(counts.nodes, value);
  else if (has_field(syntax.derived, name))
    counts.is_derived = true;
  else if (has_field(syntax.hosts, name))
    counts.hosts = add_hosts(counts.hosts, hosts_in_list(value));
  else if (has_field(syntax.host_files, name))
    counts.hosts = add_hosts(counts.hosts, hosts_in_file(std::string(value)));
  else if (has_field(syntax.patterns, name))
    counts.has_pattern = true;
  if (has_field("-map-by,--map-by", name) && parts.size() > 2 && parts[0] == "ppr") {
    counts.has_pattern = true;
    take(counts.per_node, parts[2] == "node" ? parts[1] : "");
  }
}

// Whether `word` is the ranks' program, and so no value of the option `before`.
bool is_ranks_program(std::string_view word, std::string_view before, const Syntax& syntax,
                      const Environment& environment) {
  if (word.ends_with(".py"))
    return true;
  if (has_field(syntax.named_values, before))
    return false;
  // A bare name counts only where the table lists the options whose values may look like one.
  const bool may_be_program =
      word.starts_with("./") ||
      (!syntax.named_values.empty() && !has_field(syntax.hosts, before) &&
       !has_field(syntax.host_files, before) && !has_field(syntax.pairs, before));
  return may_be_program && is_executable(search_program(word, environment));
}

// Returns the words that follow the options.
Words read_options(Counts& counts, const Syntax& syntax, Words words,
                   const Environment& environment) {
  size_t at = 0;
  for (; at < words.size(); ++at) {
    std::string_view value = words[at];
    const bool attached = contains(value, "=");
    std::string name = replace_all(take_field(value, '='), "_", "-");
    const auto is_joined = [&] { return name.size() > 2 && name[0] == '-' && name[1] != '-'; };
    while (syntax.joins && is_joined() && has_field(syntax.switches, name.substr(0, 2)))
      name.erase(1, 1);
    if (has_field(syntax.switches, name))
      continue;
    if (!name.starts_with('-') || name == "--") {
      at += name == "--" ? 1 : 0;
      break;
    }
    if (is_joined() && (syntax.joins || is_digit(name[2]))) {
      read_option(counts, syntax, name.substr(0, 2), name.substr(2));
      continue;
    }
    // What is followed by another option is a switch, too.
    if (!attached && at + 1 < words.size() && words[at + 1][0] != '-' &&
        !is_ranks_program(words[at + 1], name, syntax, environment)) {
      value = words[++at];
      at += has_field(syntax.pairs, name) && !contains(value, "=") ? 1 : 0;
    }
    read_option(counts, syntax, name, value);
  }
  return words.subspan(std::min(at, words.size()));
}

// What the line leaves out, a launcher takes from its variables or from the allocation.
void read_variables(Counts& counts, const Syntax& syntax, const Environment& environment) {
  const auto fill = [&](std::optional<int>& count, std::string_view name) {
    count = count || counts.is_derived ? count : count_in(environment.text(name));
  };
  if (has_field(syntax.names, "torchrun")) {
    fill(counts.per_node, "PET_NPROC_PER_NODE");
  } else if (has_field(syntax.names, "mpirun")) {
    counts.hosts = hosts_of_mpirun(counts.hosts, environment);
  } else if (has_field(syntax.names, "srun")) {
    if (!counts.total)
      fill(counts.per_node, "SLURM_NTASKS_PER_NODE");
    if (!counts.per_node)
      fill(counts.total, "SLURM_NTASKS");
    if (!counts.nodes && counts.is_on_this_node())
      counts.nodes = count_in(environment.text("SLURM_JOB_NUM_NODES"));
  }
}

std::optional<int> ranks_on_first_node(const Counts& counts, const Syntax& syntax) {
  if (counts.per_node)
    return std::min(counts.per_node, counts.total ? counts.total : counts.per_node);
  if (!(counts.total > 0))
    return counts.is_derived ? std::nullopt : syntax.usual;
  if ((counts.has_pattern || !counts.is_on_this_node()) && !counts.nodes)
    return std::nullopt;
  return (counts.total.value_or(1) - 1) / std::max(1, counts.nodes.value_or(1)) + 1;
}

// A colon starts a further program, with ranks of its own.
auto colon_in(Words words) {
  return std::ranges::find(words, std::string_view(":"));
}

// Leaves the launcher's arguments in `command`.
const Syntax* take_launcher(Words& command) {
  for (size_t at = 0; at < command.size() && (at == 0 || is_python(command[0])); ++at) {
    const std::string_view name = base_name(command[at]);
    for (const Syntax& syntax : syntaxes) // also for mpirun.openmpi
      if (has_field(syntax.names, name) ||
          has_field(syntax.names, name.substr(0, name.find('.')))) {
        command = command.subspan(at + 1);
        return &syntax;
      }
  }
  return nullptr;
}

// Returns the ranks on the first node, or 0 for one on each GPU.
std::optional<int> ranks_of_launcher(Words command, const Environment& environment, Hosts& hosts) {
  const Syntax* syntax = take_launcher(command);
  if (syntax == nullptr)
    return std::nullopt;
  Counts counts;
  for (Words rest = read_options(counts, *syntax, command, environment);
       colon_in(rest) != rest.end() && counts.total > 0 && counts.total <= max_ranks;) {
    Counts more;
    rest = read_options(more, *syntax, {colon_in(rest) + 1, rest.end()}, environment);
    counts.total = counts.total.value_or(0) + std::min(more.total.value_or(1), max_ranks);
    counts.has_pattern |= more.has_pattern;
    if (more.hosts)
      counts.hosts = add_hosts(counts.hosts.value_or(Hosts::this_node), *more.hosts);
  }
  read_variables(counts, *syntax, environment);
  if (hosts == Hosts::this_node) // otherwise an outer launcher has spread the job already
    hosts = counts.hosts.value_or(hosts);
  return ranks_on_first_node(counts, *syntax);
}

Words program_of_launcher(Words command, const Environment& environment) {
  const Syntax* syntax = take_launcher(command);
  Counts unused;
  const Words rest =
      syntax != nullptr ? read_options(unused, *syntax, command, environment) : Words{};
  return {rest.begin(), colon_in(rest)};
}

// As in `apptainer exec image torchrun`, or `sh -c 'mpirun ...'`.
bool mentions_launcher(Words command) {
  return std::ranges::any_of(command, [](std::string_view word) {
    return std::ranges::any_of(split(word, ' '), [](std::string_view part) {
      return has_field("torchrun,torch.distributed.run,deepspeed,mpirun,mpiexec,srun",
                       base_name(part));
    });
  });
}

} // namespace

LauncherLine read_launcher_line(Words command, const Environment& environment,
                                std::string_view added) {
  LauncherLine line;
  std::optional<int> ranks = 1;
  bool launches = false;
  const auto note_unread = [&](std::string_view word, std::string_view cure) {
    line.remarks.add(Severity::note, Code{"options-not-read"}, quote(word),
                     " in the command is not read; ", cure);
  };
  while (!command.empty()) {
    const Words target = behind_wrappers(command);
    for (const std::string_view word : command.first(command.size() - target.size()))
      if (contains(word, "_VISIBLE_DEVICES="))
        note_unread(word, "set it in front of gpubind");
    const auto dashes = std::ranges::find(target, std::string_view("--"));
    if (is_gpubind(target[0]) && dashes != target.end()) {
      if (dashes != target.begin() + 1)
        note_unread(target[1], "give gpubind's options to `plan`");
      command = {dashes + 1, target.end()};
      continue;
    }
    line.program = command;
    const Facts facts = facts_of_command(target, added);
    if (!facts.has(Fact::starts_ranks)) {
      if (mentions_launcher(target.subspan(1)) &&
          (facts.has(Fact::shell) || facts.has(Fact::hides_shim))) {
        launches = true;
        ranks.reset();
      }
      break;
    }
    // Each rank of one launcher may start another, as in `srun torchrun`.
    const std::optional<int> each = ranks_of_launcher(target, environment, line.hosts);
    ranks = ranks && each
                ? std::optional(std::min(*ranks, max_ranks + 1) * std::min(*each, max_ranks + 1))
                : std::nullopt;
    line.counts_devices |= facts.has(Fact::counts_devices);
    command = program_of_launcher(target, environment);
    if (!std::exchange(launches, true))
      line.task = command;
  }
  line.ranks = launches ? ranks : 0;
  return line;
}

} // namespace gpubind
