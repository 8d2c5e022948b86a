// Merges the sources of options: a flag beats a variable, which beats the user's file, which
// beats the site's.
#pragma once

#include "core/environment.hpp"
#include "sources/request/arguments.hpp"

namespace gpubind {

// Stands for every option that picks a share.
constexpr std::string_view all_spent = "*";

// The winning setting of each option, or all the settings of one that gathers them. `spent` lists
// the options whose values in the config files an outer rank has applied already.
std::vector<Setting> collect_settings(const Arguments& arguments, const Environment& environment,
                                      std::string_view spent);

Request make_request(const std::vector<Setting>& settings);

} // namespace gpubind
