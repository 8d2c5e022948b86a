// The probe is the program that the checks start, as `gpubind-tools --helper probe STEP...`. It is
// the only part of gpubind-tools that loads CUDA or EGL. Its code is in the files named probe*.
//
// The probe takes the steps in order, and prints one line as the answer to each. For example, the
// steps `init open:1 where` print `-`, `-` and the PCI address of device 1. If the probe hangs or
// crashes, the number of lines tells the caller which step was at fault.
#pragma once

#include <span>
#include <string_view>

namespace gpubind::probe {

// This is printed for a step that has nothing to say.
constexpr std::string_view empty_answer = "-";

// A step is a name from the table in probe.cpp, perhaps followed by a colon and an argument. If a
// step fails, the process writes the error to stderr and exits with `exit_failure`.
void run_steps(std::span<char* const> steps);

} // namespace gpubind::probe
