// The table of options. The flags, the GPUBIND_* variables, the keys of config files, the help and
// the shell completions are all derived from this one table.
#pragma once

#include "options/request.hpp"

namespace gpubind {

// Which processes an option is for.
enum class Reach {
  // Only the gpubind that it is given to, as with --json.
  command,
  // Also the ranks that the program starts, as with --view. They get it as a variable.
  inherited,
  // The same, but the option picks a share of what the job has, as --gpus does. Once a rank has
  // applied it, the ranks that this rank starts must not pick from that share a second time.
  applied_once,
};

// One row of the table.
struct Option {
  const char* name;
  // What the help shows for the value, such as `FILE` or `on|off`. It is empty for a switch.
  std::string_view value;
  // The subcommands that take the option, separated by commas. `run` stands for running a program.
  std::string_view commands;
  Reach reach;
  void (*parse)(Request& request, std::string_view text);
  std::string_view help;
  // Normally a later value of an option replaces an earlier one. An option with a separator
  // collects all its values instead, as --env does, and this text goes between them.
  std::string_view separator = {};

  // Returns the name of the option's variable, such as GPUBIND_CPU_SCOPE for --cpu-scope.
  [[nodiscard]] std::string variable() const;
  [[nodiscard]] bool applies_to(Command command) const;
  // Returns whether the option changes nothing in a job. The mode `observe` takes only these.
  [[nodiscard]] bool only_looks() const;
};

// The options that the help lists under one heading.
struct OptionGroup {
  std::string_view title;
  std::span<const Option> options;
};

std::span<const OptionGroup> gpu_options();
std::span<const OptionGroup> placement_options();
std::span<const OptionGroup> general_options();

std::vector<OptionGroup> option_groups();
std::span<const Option> options();

// Returns the option with this name, or null. Case does not matter, and `_` counts as `-`.
const Option* find_option(std::string_view name);

// Returns the end of the error message for an unknown option. That is `; did you mean ...?` if an
// option has a similar name, and otherwise a pointer to the help. `prefix` goes in front of the
// suggested name.
std::string suggest_option(std::string_view name, std::string_view prefix);

// One value of one option, and where it came from.
struct Setting {
  enum class Source { config, variable, flag };
  const Option* option;
  std::string value;
  Source source;
  std::string origin; // for messages: `--gpus`, or `/etc/gpubind/config.toml:3: gpus`

  // Parses the value into `request`. The error for a wrong value starts with `origin`.
  void apply(Request& request) const;
};

// Returns whether the setting's value is a file's path, rather than a special word such as
// `example` or `syslog`.
bool names_file(const Setting& setting);

std::string_view name_of(Command command);

} // namespace gpubind
