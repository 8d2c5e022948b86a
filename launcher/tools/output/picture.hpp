// Draws a plan, as text for the terminal or as an SVG picture.
#pragma once

#include "planner/plan.hpp"
#include "tools/output/style.hpp"

namespace gpubind {

// Draws the node, with one box for each NUMA domain.
std::string draw_node(const Machine& machine, const Job& job, const Plan& plan, const Style& style);

// Returns a table with one row for each rank.
std::string draw_ranks(const Plan& plan, const Style& style);

// Returns a line `NAME=value` for each of the rank's variables, quoted for a shell.
std::string draw_variables(const Placement& rank);

// Returns an SVG document that shows what `draw_node` shows.
std::string draw_svg(const Machine& machine, const Job& job, const Plan& plan);

} // namespace gpubind
