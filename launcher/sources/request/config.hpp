// Config files: TOML whose keys are the options' names, with `[[node]]` tables for node types.
#pragma once

#include "sources/request/options.hpp"

namespace gpubind {

// The file's settings for `host`, later ones overriding earlier ones. Every value is checked,
// those for other hosts too. Messages call the text `name`.
std::vector<Setting> parse_config(std::string_view text, std::string_view name,
                                  const std::string& host);

} // namespace gpubind
