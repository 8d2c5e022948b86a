// The value of --env: a variable whose text has placeholders for the rank's placement.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

// From `NAME=TEMPLATE`. Fails on a name that a shell would not take, and on an unknown placeholder.
VariableTemplate parse_template(std::string_view text);

// `size` is the number of ranks on the node.
std::string expand_template(std::string_view text, const Placement& rank, size_t size);

} // namespace gpubind
