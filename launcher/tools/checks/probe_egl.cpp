// The probe's steps that render with EGL. They draw a frame as a simulator would, with no window,
// and find out afterwards which GPU drew it. They share no code with the shim's handling of EGL,
// because a mistake in shared code would hide itself from the check.

#include "os/files.hpp"
#include "tools/checks/probe_steps.hpp"
#include "tools/discovery/library.hpp"

namespace gpubind::probe {
namespace {

using Handle = void*;

// The constants of EGL and OpenGL that we need, so that gpubind builds without their headers.
enum : int32_t {
  egl_alpha_size = 0x3021,
  egl_surface_type = 0x3033,
  egl_none = 0x3038,
  egl_renderable_type = 0x3040,
  egl_height = 0x3056,
  egl_width = 0x3057,
  egl_opengl_api = 0x30A2,
  egl_platform_device = 0x313F,
  egl_device = 0x322C,
  egl_drm_device_file = 0x3233,
  egl_device_uuid = 0x335C,
  egl_pbuffer_bit = 1,
  egl_opengl_bit = 8,
  gl_unsigned_byte = 0x1401,
  gl_rgba = 0x1908,
  gl_color_buffer_bit = 0x4000,
};

constexpr const char* egl_library = "libEGL.so.1";

// Calls the EGL or OpenGL function of that name. Returns zero if no driver has the function.
template <class Result = unsigned, class... Arguments>
Result try_egl(const char* name, Arguments... arguments) {
  static const Library library(egl_library, "install libglvnd");
  void* function = library.get<void*(const char*)>("eglGetProcAddress")(name);
  return function != nullptr ? reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...)
                             : Result();
}

// Does the same, but throws an Error if the result is zero, which is how EGL reports a failure.
template <class Result = unsigned, class... Arguments>
Result call_egl(const char* name, Arguments... arguments) {
  const auto result = try_egl<Result>(name, arguments...);
  if (!result)
    fail(name, " gives error 0x", to_hex(try_egl("eglGetError"), 4));
  return result;
}

std::vector<Handle> egl_devices() {
  std::vector<Handle> found(256);
  int32_t count = 0;
  try_egl("eglQueryDevicesEXT", static_cast<int32_t>(found.size()), found.data(), &count);
  found.resize(count);
  return found;
}

// EGL does not tell a device's PCI address. So we look for the NVIDIA GPU that has the same UUID or
// the same file in /dev/dri. Returns `other` if there is none, as for a software renderer.
std::string address_of_egl_device(Handle device) {
  std::array<uint8_t, 16> bytes{};
  int32_t size = 0;
  try_egl("eglQueryDeviceBinaryEXT", device, egl_device_uuid, 16, bytes.data(), &size);
  const std::string uuid = "GPU" + join(bytes, "", [](uint8_t byte) { return to_hex(byte, 2); });
  const char* node = try_egl<const char*>("eglQueryDeviceStringEXT", device, egl_drm_device_file);
  const std::string root = variable_value("GPUBIND_SYSROOT");
  const std::string gpus = root + "/proc/driver/nvidia/gpus/";
  for (const std::string& address : list_directory(gpus))
    if (contains(replace_all(read_attribute(cat(gpus, address, "/information")), "-", ""), uuid) ||
        (node != nullptr &&
         exists(cat(root, "/sys/bus/pci/devices/", address, "/drm/", base_name(node)))))
      return address;
  return "other";
}

// Fills a small off-screen surface with magenta, and reads one pixel back.
void draw_frame(Handle display) {
  const std::array<int32_t, 7> wishes{egl_surface_type, egl_pbuffer_bit, egl_renderable_type,
                                      egl_opengl_bit,   egl_alpha_size,  8,
                                      egl_none};
  const std::array<int32_t, 5> size{egl_width, 16, egl_height, 16, egl_none};
  Handle config = nullptr;
  int32_t count = 0;
  call_egl("eglInitialize", display, nullptr, nullptr);
  call_egl("eglChooseConfig", display, wishes.data(), &config, 1, &count);
  call_egl("eglBindAPI", egl_opengl_api);
  auto* surface = call_egl<Handle>("eglCreatePbufferSurface", display, config, size.data());
  auto* context = call_egl<Handle>("eglCreateContext", display, config, nullptr, nullptr);
  call_egl("eglMakeCurrent", display, surface, surface, context);
  std::array<uint8_t, 4> pixel{};
  try_egl<void>("glClearColor", 1.0F, 0.0F, 1.0F, 1.0F);
  try_egl<void>("glClear", gl_color_buffer_bit);
  try_egl<void>("glReadPixels", 8, 8, 1, 1, gl_rgba, gl_unsigned_byte, pixel.data());
  if (pixel != std::array<uint8_t, 4>{255, 0, 255, 255})
    fail("the frame's colour is ", join(pixel, " "), ", but should be 255 0 255 255");
}

} // namespace

std::string list_renderers() {
  return dlopen(egl_library, RTLD_LAZY) != nullptr ? join(egl_devices(), ",", address_of_egl_device)
                                                   : "";
}

std::string render_frame(Argument number) {
  const std::vector<Handle> all = egl_devices();
  const size_t index = parse_number<size_t>(number).value_or(all.size());
  if (index >= all.size())
    fail("EGL has no device ", quote(number));
  auto* display =
      call_egl<Handle>("eglGetPlatformDisplayEXT", egl_platform_device, all[index], nullptr);
  draw_frame(display);
  Handle device = nullptr;
  call_egl("eglQueryDisplayAttribEXT", display, egl_device, &device);
  return address_of_egl_device(device);
}

} // namespace gpubind::probe
