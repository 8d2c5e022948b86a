// How the rendering back ends reach the real libraries.
#pragma once

namespace gpubind::render {

// The function `name` of the library that holds `neighbour`, never a hook; or null. The library
// stays loaded from then on.
void* beside(const void* neighbour, const char* name);

} // namespace gpubind::render
