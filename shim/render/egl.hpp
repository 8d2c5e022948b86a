// The bodies of the EGL hooks. When a program opens a display on the default device, or on a device
// whose number is only a guess, the shim opens it on the process's own GPU instead. rule.hpp says
// when that happens.
#pragma once

#include "render/egl_api.hpp"

namespace gpubind::egl {

// These carry out eglGetDisplay, eglGetPlatformDisplay and eglGetPlatformDisplayEXT. `real` is the
// function that the call would have reached without the shim.
Display get_display(GetDisplay* real, void* native);
Display get_platform_display(GetPlatformDisplay* real, Enum platform, void* native,
                             const Attrib* attributes);
Display get_platform_display(GetPlatformDisplayExt* real, Enum platform, void* native,
                             const Int* attributes);

// Call this when the program queries the property `question` of `device`. It returns the device
// that should answer, which is the replacement if the shim has moved `device`. If the program asks
// an unmoved device for anything but its extensions, it is taken to choose its device itself.
Device device_to_query(Device device, Int question);

// Notes that the program chooses its device itself. From then on it gets the devices that it names,
// unless they lie outside --gpus or the job's lease.
void leave_choice_to_program();

} // namespace gpubind::egl
