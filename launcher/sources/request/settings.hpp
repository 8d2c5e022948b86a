// Merges the sources of options: a flag beats a variable, which beats the user's file, which
// beats the site's.
#pragma once

#include "core/environment.hpp"
#include "sources/request/arguments.hpp"

namespace gpubind {

// The winning setting of each option. In a process whose ancestor is bound (`nested`), the config
// files' picks from the allowance have been made already and are left out.
std::vector<Setting> collect_settings(const Arguments& arguments, const Environment& environment,
                                      bool nested);

Request make_request(const std::vector<Setting>& settings);

} // namespace gpubind
