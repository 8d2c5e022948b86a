// Opens EGL displays on the process's own GPU. See egl.hpp.

#include "render/egl.hpp"

#include "process/pages.hpp"
#include "process/state.hpp"
#include "render/hooks.hpp"
#include "render/rule.hpp"

#include <unistd.h>

namespace gpubind::egl {
namespace {

std::atomic<bool> program_chooses;
constinit render::Moves moves;

// The default device has no handle, so this unique address stands for it in `moves`.
void* const default_device = &moves;

// Calls the real functions of the libEGL that holds `known_function`, without the shim's hooks. It
// converts to false if that library lacks a function that the shim needs.
class Library {
public:
  explicit Library(const void* known_function)
      : lookup_(reinterpret_cast<GetProcAddress*>(
            render::function_in_library_of(known_function, "eglGetProcAddress"))),
        initialize_(reinterpret_cast<Initialize*>(
            render::function_in_library_of(known_function, "eglInitialize"))) {}

  explicit operator bool() const {
    return initialize_ != nullptr && display_ != nullptr && list_ != nullptr && string_ != nullptr;
  }

  [[nodiscard]] std::span<Device> list(std::span<Device> buffer) const {
    Int count = 0;
    return buffer.first(list_(static_cast<Int>(buffer.size()), buffer.data(), &count) != 0 ? count
                                                                                           : 0);
  }

  // Collects what identifies the device's GPU. It makes only the queries that the device's
  // extensions support, because an error would reach the program's debug callback. It does not ask
  // for the CUDA ordinal: the driver would start CUDA to answer, and the child of a later fork
  // could then not use CUDA.
  [[nodiscard]] render::Device describe(Device device) const {
    const char* names = string_(device, extensions);
    const auto has = [&](std::string_view name) {
      return names != nullptr && has_field(names, name, ' ');
    };
    render::Device found{device, has("EGL_MESA_device_software")};
    if (Int size = 0; has("EGL_EXT_device_persistent_id") && binary_ != nullptr)
      binary_(device, device_uuid, found.uuid.size(), found.uuid.data(), &size);
    if (has("EGL_EXT_device_drm"))
      found.drm_nodes[0] = string_(device, drm_device_file);
    if (has("EGL_EXT_device_drm_render_node"))
      found.drm_nodes[1] = string_(device, drm_render_node_file);
    return found;
  }

  [[nodiscard]] Display display(Device device, const Int* attributes) const {
    return display_(platform_device, device, attributes);
  }

  // Returns whether a display on the device can be initialized, which is the only way to learn that
  // the device works. The display stays initialized. That makes the program's own eglInitialize
  // free, and terminating it could take it away from another thread that uses it.
  [[nodiscard]] bool works(Device device, const Int* attributes) const {
    Display made = display(device, attributes);
    return made != nullptr && initialize_(made, nullptr, nullptr) != 0;
  }

private:
  template <class Function>
  Function* find(const char* name) const {
    return lookup_ != nullptr ? reinterpret_cast<Function*>(lookup_(name)) : nullptr;
  }

  GetProcAddress* lookup_;
  Initialize* initialize_;
  GetPlatformDisplayExt* display_ = find<GetPlatformDisplayExt>("eglGetPlatformDisplayEXT");
  QueryDevices* list_ = find<QueryDevices>("eglQueryDevicesEXT");
  QueryDeviceString* string_ = find<QueryDeviceString>("eglQueryDeviceStringEXT");
  QueryDeviceBinary* binary_ = find<QueryDeviceBinary>("eglQueryDeviceBinaryEXT");
};

// Returns the device to use in place of `taken`, or null if the program keeps the device that it
// took.
Device find_own(const Library& library, Device taken, const Int* attributes) {
  const Pages<Device> handles(render::max_devices);
  const Pages<render::Device> buffer(render::max_devices);
  if (!handles || !buffer)
    return nullptr;
  size_t count = 0;
  for (Device device : library.list(handles.items()))
    buffer.items()[count++] = library.describe(device);
  const render::Devices devices = buffer.items().first(count);
  const std::optional<render::Move> move =
      render::find_move({"EGL", devices, taken, program_chooses});
  if (!move)
    return nullptr;
  for (const render::Device& device : devices)
    if (move->leads_to(device) && library.works(device.handle, attributes)) {
      explain("this EGL display is made on the own GPU, ", move->gpu.address);
      return device.handle;
    }
  render::report_failed_move(*move, "EGL", "its display does not initialize");
  return nullptr;
}

// Returns a display on the process's own GPU, to hand out in place of one on `taken`. `taken` is
// null for the default device. Returns null if the display is not to be moved.
//
// eglGetError reports only on the last EGL call. Either way that is a call to get a display, here
// or in the caller, so the shim's other calls leave no error for the program to see.
Display moved_display(const void* real, Device taken, const Int* attributes = nullptr) {
  Device name = taken != nullptr ? taken : default_device;
  Device own = moves.find(name);
  if (own == nullptr && !render::may_find_move(program_chooses))
    return nullptr;
  const Library library(real);
  if (!library)
    return nullptr;
  if (own == nullptr) {
    own = find_own(library, taken, attributes);
    if (own == nullptr)
      return nullptr;
    moves.add(name, own);
  }
  return library.display(own, attributes);
}

template <class Function, class Attribute>
Display platform_display(Function* real, Enum platform, void* native, const Attribute* attributes) {
  // Move a display only if it has no attributes, or only EGL_TRACK_REFERENCES_KHR. Any other
  // attribute names a device, or is valid for only one device.
  const bool tracks = attributes != nullptr && attributes[0] == track_references;
  const bool plain = attributes == nullptr || attributes[tracks ? 2 : 0] == none;
  const std::array<Int, 3> same{track_references, tracks ? static_cast<Int>(attributes[1]) : 0,
                                none};
  if (plain &&
      (platform == platform_device || (platform == platform_surfaceless && native == nullptr)))
    if (Display moved =
            moved_display(reinterpret_cast<void*>(real), native, tracks ? same.data() : nullptr))
      return moved;
  return real(platform, native, attributes);
}

} // namespace

Display get_display(GetDisplay* real, void* native) {
  // eglGetDisplay does not name a platform, so the display may be meant for a window. Move it only
  // if EGL_PLATFORM names a platform without windows, or if that is unset and there is no display
  // server.
  const std::string_view platform = Variables(environ).text("EGL_PLATFORM");
  if (platform.empty() ? !render::has_display_server() : has_field("device,surfaceless", platform))
    if (Display moved = moved_display(reinterpret_cast<void*>(real), native))
      return moved;
  return real(native);
}

Display get_platform_display(GetPlatformDisplay* real, Enum platform, void* native,
                             const Attrib* attributes) {
  return platform_display(real, platform, native, attributes);
}

Display get_platform_display(GetPlatformDisplayExt* real, Enum platform, void* native,
                             const Int* attributes) {
  return platform_display(real, platform, native, attributes);
}

Device device_to_query(Device device, Int question) {
  if (Device own = moves.find(device))
    return own;
  if (question != extensions)
    leave_choice_to_program();
  return device;
}

void leave_choice_to_program() {
  if (!program_chooses.exchange(true) && render::may_move())
    explain("the program chooses its EGL device itself");
}

} // namespace gpubind::egl
