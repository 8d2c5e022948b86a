// Lets the EGL and Vulkan back ends call the real libraries without going through the shim's hooks.
#pragma once

namespace gpubind::render {

// Returns the function `name` from the library that holds `known_function`, or null. The result is
// never one of the shim's hooks. The library stays loaded from then on.
void* function_in_library_of(const void* known_function, const char* name);

} // namespace gpubind::render
