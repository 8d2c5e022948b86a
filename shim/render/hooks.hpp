// How the rendering back ends reach the real libraries.
#pragma once

namespace gpubind::render {

// The function `name` of the library that holds `neighbour`, never a hook; or null. The library
// stays loaded from then on.
void* function_in_library_of(const void* known_function, const char* name);

} // namespace gpubind::render
