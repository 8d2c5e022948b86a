// A plan in the terminal.
#pragma once

#include "tools/output/style.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// The node, one box for each NUMA domain.
std::string draw_node(const Machine& machine, const Job& job, const Plan& plan, const Style& style);

// One row for each rank.
std::string draw_ranks(const Plan& plan, const Style& style);

// The rank's variables, as a shell would take them.
std::string draw_variables(const Placement& rank);

// A plan as an SVG picture.
std::string draw_svg(const Machine& machine, const Job& job, const Plan& plan);

} // namespace gpubind
