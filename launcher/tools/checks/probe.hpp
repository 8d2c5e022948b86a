// The program that the checks start: `selftest probe STEP...` prints one answer for each step.
#pragma once

#include <span>

namespace gpubind::selftest {

// A step is a name, perhaps with an argument after a colon. An empty answer is printed as `-`.
void run_steps(std::span<char* const> steps);

} // namespace gpubind::selftest
