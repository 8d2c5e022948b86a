// The selftest's check that a rank renders on its own GPU.
#pragma once

#include "tools/checks/check.hpp"

namespace gpubind::selftest {

Outcome check_rendering(const Node& node);

// Steps of the probe. The first gives the PCI address of each EGL device, in EGL's order. The
// second renders on the device with that number, and gives the address where the frame was drawn.
std::string list_renderers(const std::string& /*unused*/);
std::string render_frame(const std::string& number);

} // namespace gpubind::selftest
