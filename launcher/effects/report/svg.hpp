// A plan as an SVG picture.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

std::string draw_svg(const Machine& machine, const Job& job, const Plan& plan);

} // namespace gpubind
