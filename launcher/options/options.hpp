// The table of options. Flags, GPUBIND_* variables, config keys, the help and the completions all
// come from it.
#pragma once

#include "options/request.hpp"

namespace gpubind {

enum class Reach {
  command,   // steers this invocation only
  inherited, // passed on to the ranks that the program starts
  applied_once,     // picks from the allowance; once applied, it means nothing to an inner rank
};

struct Option {
  const char* name;
  std::string_view value; // a placeholder or the choices; empty for a switch
  std::string_view commands;
  Reach reach;
  void (*parse)(Request& request, std::string_view text);
  std::string_view help;
  std::string_view separator = {}; // if not empty, its values are gathered, and none overrides

  [[nodiscard]] std::string variable() const;
  [[nodiscard]] bool applies_to(Command command) const;
  [[nodiscard]] bool only_looks() const; // it changes nothing in a job, so `observe` takes it
};

// The options for one task of the user's, under its heading in the help.
struct OptionGroup {
  std::string_view title;
  std::span<const Option> options;
};

std::span<const OptionGroup> gpu_options();
std::span<const OptionGroup> placement_options();
std::span<const OptionGroup> general_options();

std::vector<OptionGroup> option_groups();
std::span<const Option> options();

// Case does not matter, and `_` stands for `-`.
const Option* find_option(std::string_view name);

// `; did you mean ...?` or a pointer to the help, for a name that is no option.
std::string suggest_option(std::string_view name, std::string_view prefix);

// One value of one option, and where it came from.
struct Setting {
  enum class Source { config, variable, flag };
  const Option* option;
  std::string value;
  Source source;
  std::string origin; // as in `--gpus` or `/etc/gpubind/config.toml:3: gpus`

  void apply(Request& request) const;
};

// Whether the value is a path, and no word such as `example`.
bool names_file(const Setting& setting);

std::string_view name_of(Command command);

} // namespace gpubind
