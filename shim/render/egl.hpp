// What the EGL hooks do. Each takes the real function first.
#pragma once

#include "render/egl_api.hpp"

namespace gpubind::egl {

Display get_display(GetDisplay* real, void* native);
Display get_platform_display(GetPlatformDisplay* real, Enum platform, void* native,
                             const Attrib* attributes);
Display get_platform_display(GetPlatformDisplayExt* real, Enum platform, void* native,
                             const Int* attributes);

// The device to put the program's question about `device` to.
Device device_to_query(Device device, Int question);

// From now on the program gets the devices that it names.
void leave_choice_to_program();

} // namespace gpubind::egl
