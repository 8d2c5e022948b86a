#include "job/launcher_line.hpp"

#include "common/command_line.hpp"
#include "common/rank.hpp"
#include "job/program.hpp"
#include "planner/error.hpp"

#include <utility>

namespace gpubind {
namespace {

// The options of one launcher. Each string is a list with commas between the entries. Options are
// spelled with `-` here, and also match with `_`, as in `--nproc_per_node`.
struct Syntax {
  std::string_view names;           // the launcher's program or module names
  std::string_view per_node = {};   // options that give the number of ranks on each node
  std::string_view total = {};      // options that give the number of ranks in the whole job
  std::string_view nodes = {};      // options that give the number of nodes
  std::string_view hosts = {};      // options that list the job's nodes
  std::string_view host_files = {}; // options that name a file of the job's nodes
  // Options that place ranks by a rule, such as one rank on each socket. With one of these, the
  // total alone does not tell how many ranks a node gets.
  std::string_view patterns = {};
  // Options from which the launcher works out the number of ranks itself, if it is given none.
  std::string_view derived = {};
  std::string_view switches = {};   // options that take no value
  std::string_view two_values = {}; // options that take two values, as in `--mca NAME VALUE`
  // Options whose value may happen to be the name of a program, as `node` is in `--map-by node`. If
  // a launcher has this list, a program's name after any other unknown option is taken for the
  // ranks' program, and not for the option's value.
  std::string_view named_values = {};
  // Whether the launcher accepts `-ln4` for `-l -n 4`.
  bool joins_short_options = false;
  // The number of ranks on a node if no option gives it. 0 means one for each GPU.
  std::optional<int> default_ranks = {};
};

constexpr std::array<Syntax, 7> syntaxes{{
    {.names = "torchrun,torch.distributed.run,torch.distributed.launch",
     .per_node = "--nproc-per-node,--nproc",
     .switches = "--standalone,--no-python,--run-path,--use-env,--module,-m",
     .default_ranks = 1},
    {.names = "deepspeed",
     .per_node = "--num-gpus,--num-accelerators",
     .derived = "-i,--include,-e,--exclude,-H,--hostfile",
     .switches = "--module,--no-python,--no-local-rank,--bind-cores-to-rank",
     .default_ranks = 0},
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
     .two_values = "-mca,--mca,--gmca,--prtemca,--pmixmca,-genv,-env",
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
     .joins_short_options = true,
     .default_ranks = 1},
    {.names = "flux",
     .per_node = "--tasks-per-node",
     .total = "-n,--ntasks",
     .nodes = "-N,--nodes",
     .switches = "mini,run,submit,-l,-u,-v,-x,--exclusive,--label-io,--unbuffered",
     .joins_short_options = true},
}};

// What a launcher's options and variables say about the number of ranks and their nodes.
struct Counts {
  std::optional<int> per_node;
  std::optional<int> total;
  std::optional<int> nodes;
  bool has_pattern = false;   // an option of `Syntax::patterns`, or `--map-by ppr:...`, was given
  std::optional<Hosts> hosts; // has no value if no option or variable names a host
  bool is_derived = false;    // the launcher works out a count in a way that we cannot follow

  [[nodiscard]] bool is_on_this_node() const {
    return hosts.value_or(Hosts::this_node) == Hosts::this_node;
  }
};

// Parses the value of an option that gives a count. torchrun's `gpu` and `auto` give 0, which means
// one rank for each GPU. Any other word, such as `cpu`, gives nothing. A range of nodes such as
// `2-4` gives its lower end.
std::optional<int> count_in(std::string_view value) {
  if (has_field("gpu,auto", to_lower(value)))
    return 0;
  const auto count = parse_number(take_field(value, '-'));
  return count > 0 ? count : std::nullopt;
}

// Adds one option to `counts`. If a count is given twice, the first value wins. The reason is that
// we may mistake the ranks' program for the value of a switch that we do not know, and then read
// the program's own `-n` as if it were the launcher's.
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

// Returns whether `word` is the ranks' program, rather than the value of the option `before` that
// precedes it.
bool is_ranks_program(std::string_view word, std::string_view before, const Syntax& syntax,
                      const Environment& environment) {
  if (word.ends_with(".py"))
    return true;
  if (has_field(syntax.named_values, before))
    return false;
  // A word that does not start with `./` may be an ordinary value that happens to name a program in
  // PATH. So we take it for the program only if `Syntax::named_values` lists this launcher's
  // options that have such values.
  const bool may_be_program =
      word.starts_with("./") ||
      (!syntax.named_values.empty() && !has_field(syntax.hosts, before) &&
       !has_field(syntax.host_files, before) && !has_field(syntax.two_values, before));
  return may_be_program && is_executable(search_program(word, environment));
}

// Reads the launcher's options from `words` into `counts`, and returns the words that follow them.
Words read_options(Counts& counts, const Syntax& syntax, Words words,
                   const Environment& environment) {
  size_t at = 0;
  for (; at < words.size(); ++at) {
    std::string_view value = words[at];
    const bool attached = contains(value, "=");
    std::string name = replace_all(take_field(value, '='), "_", "-");
    const auto is_joined = [&] { return name.size() > 2 && name[0] == '-' && name[1] != '-'; };
    while (syntax.joins_short_options && is_joined() &&
           has_field(syntax.switches, name.substr(0, 2)))
      name.erase(1, 1);
    if (has_field(syntax.switches, name))
      continue;
    if (!name.starts_with('-') || name == "--") {
      at += name == "--" ? 1 : 0;
      break;
    }
    if (is_joined() && (syntax.joins_short_options || is_digit(name[2]))) {
      read_option(counts, syntax, name.substr(0, 2), name.substr(2));
      continue;
    }
    // The next word is this option's value, unless it is another option or the ranks' program. In
    // those cases this option must be a switch that our table does not list.
    if (!attached && at + 1 < words.size() && words[at + 1][0] != '-' &&
        !is_ranks_program(words[at + 1], name, syntax, environment)) {
      value = words[++at];
      at += has_field(syntax.two_values, name) && !contains(value, "=") ? 1 : 0;
    }
    read_option(counts, syntax, name, value);
  }
  return words.subspan(std::min(at, words.size()));
}

// Fills in the counts that the command line did not give. The launcher would take them from its own
// variables, or from those of the scheduler's allocation.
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
    return counts.is_derived ? std::nullopt : syntax.default_ranks;
  if ((counts.has_pattern || !counts.is_on_this_node()) && !counts.nodes)
    return std::nullopt;
  return (counts.total.value_or(1) - 1) / std::max(1, counts.nodes.value_or(1)) + 1;
}

// Finds the colon in a line such as `mpirun -n 1 ./a : -n 2 ./b`. It starts a further program,
// which has ranks of its own.
auto colon_in(Words words) {
  return std::ranges::find(words, std::string_view(":"));
}

// If `command` runs a known launcher, directly or through Python, returns the launcher's syntax and
// shortens `command` to the launcher's arguments. Otherwise returns null.
const Syntax* take_launcher(Words& command) {
  for (size_t at = 0; at < command.size() && (at == 0 || is_python(command[0])); ++at) {
    const std::string_view name = base_name(command[at]);
    for (const Syntax& syntax : syntaxes) // a name with a suffix, like mpirun.openmpi, matches too
      if (has_field(syntax.names, name) ||
          has_field(syntax.names, name.substr(0, name.find('.')))) {
        command = command.subspan(at + 1);
        return &syntax;
      }
  }
  return nullptr;
}

// Returns the number of ranks that the launcher starts on its first node, 0 for one rank on each
// GPU, or nothing if that is not known. Also updates `hosts` with where the ranks will run.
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

// Returns whether one of the common launchers is named anywhere in the words, as in
// `apptainer exec image torchrun` or `sh -c 'mpirun ...'`.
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
    // Each rank of one launcher may start another launcher, as in `srun torchrun`, so the numbers
    // of ranks multiply.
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
