// The few types and constants of EGL that the shim needs, so that it builds without EGL's headers.
// tests/graphics/abi_check.cpp compares them with the real headers.
#pragma once

#include <cstdint>

namespace gpubind::egl {

using Boolean = unsigned;
using Enum = unsigned;
using Int = int32_t;
using Attrib = intptr_t;
using Display = void*;
using Device = void*;

constexpr Int none = 0x3038;
constexpr Int extensions = 0x3055;
constexpr Enum platform_device = 0x313F;
constexpr Enum platform_surfaceless = 0x31DD;
constexpr Int track_references = 0x3352;
constexpr Int drm_device_file = 0x3233;
constexpr Int drm_render_node_file = 0x3377;
constexpr Int device_uuid = 0x335C;

using GetProcAddress = void*(const char*);
using GetDisplay = Display(void*);
using GetPlatformDisplay = Display(Enum, void*, const Attrib*);
using GetPlatformDisplayExt = Display(Enum, void*, const Int*);
using Initialize = Boolean(Display, Int*, Int*);
using QueryDevices = Boolean(Int, Device*, Int*);
using QueryDeviceString = const char*(Device, Int);
using QueryDeviceAttrib = Boolean(Device, Int, Attrib*);
using QueryDeviceBinary = Boolean(Device, Int, Int, void*, Int*);

} // namespace gpubind::egl
