// Merges the sources of options: a flag beats a variable, which beats the user's file, which
// beats the site's.
#pragma once

#include "options/arguments.hpp"
#include "options/options.hpp"
#include "planner/environment.hpp"

namespace gpubind {

// Stands for every option that picks a share.
constexpr std::string_view all_options_applied = "*";

// The winning setting of each option, or all the settings of one that gathers them. `applied_options` lists
// the options whose values in the config files an outer rank has applied already.
std::vector<Setting> collect_settings(const Arguments& arguments, const Environment& environment,
                                      std::string_view applied_options);

Request make_request(const std::vector<Setting>& settings);

// The file's settings for `host`, later ones overriding earlier ones. Every value is checked,
// those for other hosts too. Messages call the text `name`.
std::vector<Setting> parse_config(std::string_view text, std::string_view name,
                                  const std::string& host);

} // namespace gpubind
