// Renders a frame as a simulator does, on EGL device 0, and finds out afterwards where that was.
// It shares no code with the shim, which it checks.

#include "tools/checks/render.hpp"

#include "os/files.hpp"
#include "planner/environment.hpp"
#include "tools/discovery/library.hpp"

namespace gpubind::selftest {
namespace {

using Handle = void*;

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

constexpr const char* library_name = "libEGL.so.1";

// Gives nothing if no driver has the function.
template <class Result = unsigned, class... Arguments>
Result attempt(const char* name, Arguments... arguments) {
  static const Library library(library_name, "install libglvnd");
  void* function = library.get<void*(const char*)>("eglGetProcAddress")(name);
  return function != nullptr ? reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...)
                             : Result();
}

template <class Result = unsigned, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  const auto result = attempt<Result>(name, arguments...);
  if (!result)
    fail(name, " gives error 0x", to_hex(attempt("eglGetError"), 4));
  return result;
}

std::vector<Handle> devices() {
  std::vector<Handle> found(256);
  int32_t count = 0;
  attempt("eglQueryDevicesEXT", static_cast<int32_t>(found.size()), found.data(), &count);
  found.resize(count);
  return found;
}

std::string address_of(Handle device) {
  std::array<uint8_t, 16> bytes{};
  int32_t size = 0;
  attempt("eglQueryDeviceBinaryEXT", device, egl_device_uuid, 16, bytes.data(), &size);
  const std::string uuid = "GPU" + join(bytes, "", [](uint8_t byte) { return to_hex(byte, 2); });
  const char* node = attempt<const char*>("eglQueryDeviceStringEXT", device, egl_drm_device_file);
  const std::string root(Environment(environ).text("GPUBIND_SYSROOT"));
  const std::string gpus = root + "/proc/driver/nvidia/gpus/";
  for (const std::string& address : list_directory(gpus))
    if (contains(replace_all(read_attribute(cat(gpus, address, "/information")), "-", ""), uuid) ||
        (node != nullptr &&
         exists(cat(root, "/sys/bus/pci/devices/", address, "/drm/", base_name(node)))))
      return address;
  return "other";
}

void draw(Handle display) {
  const std::array<int32_t, 7> wishes{egl_surface_type, egl_pbuffer_bit, egl_renderable_type,
                                      egl_opengl_bit,   egl_alpha_size,  8,
                                      egl_none};
  const std::array<int32_t, 5> size{egl_width, 16, egl_height, 16, egl_none};
  Handle config = nullptr;
  int32_t count = 0;
  call("eglInitialize", display, nullptr, nullptr);
  call("eglChooseConfig", display, wishes.data(), &config, 1, &count);
  call("eglBindAPI", egl_opengl_api);
  auto* surface = call<Handle>("eglCreatePbufferSurface", display, config, size.data());
  auto* context = call<Handle>("eglCreateContext", display, config, nullptr, nullptr);
  call("eglMakeCurrent", display, surface, surface, context);
  std::array<uint8_t, 4> pixel{};
  attempt<void>("glClearColor", 1.0F, 0.0F, 1.0F, 1.0F);
  attempt<void>("glClear", gl_color_buffer_bit);
  attempt<void>("glReadPixels", 8, 8, 1, 1, gl_rgba, gl_unsigned_byte, pixel.data());
  expect("the frame's colour", join(pixel, " "), "255 0 255 255");
}

} // namespace

std::string list_renderers(const std::string& /*unused*/) {
  return dlopen(library_name, RTLD_LAZY) != nullptr ? join(devices(), ",", address_of) : "";
}

std::string render_frame(const std::string& number) {
  const std::vector<Handle> all = devices();
  const size_t index = parse_number<size_t>(number).value_or(all.size());
  if (index >= all.size())
    fail("EGL has no device ", quote(number));
  auto* display =
      call<Handle>("eglGetPlatformDisplayEXT", egl_platform_device, all[index], nullptr);
  draw(display);
  Handle device = nullptr;
  call("eglQueryDisplayAttribEXT", display, egl_device, &device);
  return address_of(device);
}

Outcome check_rendering(const Node& node) {
  const std::string answer = node.probe_bare({"renderers"})[0];
  const std::vector<std::string_view> listed = split(answer, ',');
  // The rank whose GPU comes last in EGL's list is not right by luck, if any can be wrong.
  const size_t size = std::max<size_t>(node.gpus.size(), 2);
  std::optional<std::pair<size_t, size_t>> chosen; // the EGL device, and the rank
  for (size_t rank = 0; rank < size; ++rank) {
    const std::string gpu = node.probe(Node::rank(rank, size), {"planned-gpu"})[0];
    const std::pair<size_t, size_t> found(std::ranges::find(listed, gpu) - listed.begin(), rank);
    if (found.first < listed.size() && (!chosen || found > *chosen))
      chosen = found;
  }
  if (!chosen)
    return skipped("EGL lists none of the job's GPUs; to render, install libglvnd and the "
                   "driver's graphics libraries");
  const auto [index, rank] = *chosen;
  try {
    expect("its place", node.probe_bare({cat("render:", index)})[0], listed[index]);
  } catch (const Error& error) {
    return skipped("GPU ", listed[index], " does not render even without gpubind, ", error.what());
  }
  expect("the GPU that drew the frame", node.probe(Node::rank(rank, size), {"render:0"})[0],
         listed[index]);
  return passed("a rank that takes EGL device 0 draws on its GPU, which is device ", index);
}

} // namespace gpubind::selftest
