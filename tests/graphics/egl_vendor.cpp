// A stand-in EGL driver, loaded by the real libglvnd. It can clear a frame and read it back, and a
// display's EGL_VENDOR tells which device it is on.

#include "devices.hpp"

#include <algorithm>
#include <cstring>
#include <glvnd/libeglabi.h>
#include <map>
#include <utility>

namespace {

struct Device {
  graphics::Renderer renderer;
  std::string card;
  std::string extensions;
};

struct Display {
  Device* device;
  bool initialized = false;
};

const __EGLapiExports* glvnd;
thread_local EGLint last_error = EGL_SUCCESS;
std::array<float, 4> colour;
std::array<float, 4> frame;
int any_object;

std::vector<Device>& devices() {
  static std::vector<Device> all = [] {
    std::vector<Device> found;
    for (const graphics::Renderer& renderer : graphics::renderers())
      found.push_back(
          {renderer, renderer.has_node() ? "/dev/dri/card" + std::to_string(renderer.bus()) : "",
           std::string(renderer.is_software() ? "EGL_MESA_device_software" : "EGL_NV_device_cuda") +
               (renderer.has_node() ? " EGL_EXT_device_drm" : "") +
               (renderer.has_uuid() ? " EGL_EXT_device_persistent_id" : "")});
    return found;
  }();
  return all;
}

EGLBoolean refuse(EGLint error) {
  last_error = error;
  return EGL_FALSE;
}

EGLint get_error() {
  return std::exchange(last_error, EGL_SUCCESS);
}

// As with NVIDIA's driver, a display that names no device is on the first.
EGLDisplay get_display(EGLenum platform, void* native, const EGLAttrib* attributes) {
  static std::map<std::pair<EGLenum, Device*>, Display> displays;
  last_error = EGL_SUCCESS;
  if (devices().empty())
    return EGL_NO_DISPLAY;
  Device* device = devices().data();
  if (platform == EGL_PLATFORM_DEVICE_EXT && native != nullptr)
    device = static_cast<Device*>(native);
  if (attributes != nullptr && attributes[0] == EGL_DEVICE_EXT)
    device = reinterpret_cast<Device*>(attributes[1]); // NOLINT(performance-no-int-to-ptr)
  return &displays.try_emplace({platform, device}, Display{device}).first->second;
}

EGLBoolean initialize(Display* display, EGLint* major, EGLint* minor) {
  if (display->device->renderer.is("broken"))
    return refuse(EGL_NOT_INITIALIZED);
  display->initialized = true;
  last_error = EGL_SUCCESS;
  if (major != nullptr)
    *major = 1;
  if (minor != nullptr)
    *minor = 5;
  return EGL_TRUE;
}

EGLBoolean terminate(Display* display) {
  display->initialized = false;
  return EGL_TRUE;
}

const char* query_string(Display* display, EGLint name) {
  if (display == nullptr)
    return "EGL_EXT_client_extensions EGL_EXT_platform_base EGL_EXT_platform_device "
           "EGL_EXT_device_base EGL_EXT_device_enumeration EGL_EXT_device_query";
  if (!display->initialized) {
    refuse(EGL_NOT_INITIALIZED);
    return nullptr;
  }
  if (name == EGL_VENDOR)
    return display->device->renderer.name.c_str();
  return name == EGL_VERSION ? "1.5" : "";
}

EGLBoolean query_devices(EGLint room, EGLDeviceEXT* found, EGLint* count) {
  *count = static_cast<EGLint>(devices().size());
  if (found != nullptr)
    *count = std::min(*count, room);
  for (EGLint index = 0; found != nullptr && index < *count; ++index)
    found[index] = &devices()[index];
  return EGL_TRUE;
}

const char* device_string(Device* device, EGLint name) {
  if (name == EGL_EXTENSIONS)
    return device->extensions.c_str();
  if (name == EGL_DRM_DEVICE_FILE_EXT && device->renderer.has_node())
    return device->card.c_str();
  refuse(EGL_BAD_PARAMETER);
  return nullptr;
}

EGLBoolean device_attribute(Device* device, EGLint name, EGLAttrib* value) {
  device->renderer.note("cuda-query");
  std::vector<std::string> visible = graphics::fields_of("SIM_GPUS");
  if (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) {
    const std::vector<std::string> all =
        std::exchange(visible, graphics::fields_of("CUDA_VISIBLE_DEVICES"));
    for (std::string& entry : visible)
      entry = all.at(std::stoul(entry));
  }
  const auto place = std::ranges::find(visible, device->renderer.name);
  if (name != EGL_CUDA_DEVICE_NV || place == visible.end())
    return refuse(EGL_BAD_ATTRIBUTE);
  *value = place - visible.begin();
  return EGL_TRUE;
}

EGLBoolean device_binary(Device* device, EGLint name, EGLint room, void* value, EGLint* size) {
  if (name != EGL_DEVICE_UUID_EXT || !device->renderer.has_uuid() || room < 16)
    return refuse(EGL_BAD_ATTRIBUTE);
  std::memcpy(value, device->renderer.uuid().data(), *size = 16);
  return EGL_TRUE;
}

// libglvnd leaves it to drivers to pass a question about a device on to the driver that owns it.
constexpr std::array<std::string_view, 3> questions{
    "eglQueryDeviceStringEXT", "eglQueryDeviceAttribEXT", "eglQueryDeviceBinaryEXT"};
std::array<int, questions.size()> dispatch_indexes;

template <size_t question, class Result, class... Rest>
constexpr auto dispatch = [](EGLDeviceEXT device, Rest... rest) -> Result {
  glvnd->threadInit();
  __EGLvendorInfo* vendor = glvnd->getVendorFromDevice(device);
  const auto answer = reinterpret_cast<Result (*)(EGLDeviceEXT, Rest...)>(
      vendor != nullptr ? glvnd->fetchDispatchEntry(vendor, dispatch_indexes[question]) : nullptr);
  if (answer == nullptr) {
    glvnd->setEGLError(EGL_BAD_DEVICE_EXT);
    return {};
  }
  glvnd->setLastVendor(vendor);
  return answer(device, rest...);
};

EGLBoolean display_attribute(Display* display, EGLint name, EGLAttrib* value) {
  *value = reinterpret_cast<EGLAttrib>(display->device);
  return name == EGL_DEVICE_EXT ? EGL_TRUE : refuse(EGL_BAD_ATTRIBUTE);
}

EGLBoolean choose_config(Display* display, const EGLint* /*wishes*/, EGLConfig* configs,
                         EGLint room, EGLint* count) {
  if (configs != nullptr && room > 0)
    configs[0] = &any_object;
  *count = 1;
  return display->initialized ? EGL_TRUE : refuse(EGL_NOT_INITIALIZED);
}

EGLContext create_context(Display* display) {
  if (!display->initialized) {
    refuse(EGL_NOT_INITIALIZED);
    return EGL_NO_CONTEXT;
  }
  display->device->renderer.open();
  return &any_object;
}

void read_pixel(int /*x*/, int /*y*/, int /*width*/, int /*height*/, unsigned /*format*/,
                unsigned /*type*/, uint8_t* pixel) {
  for (const float part : frame)
    *pixel++ = static_cast<uint8_t>(part * 255);
}

template <class Function>
void* address(Function* function) {
  return reinterpret_cast<void*>(function);
}

void* find_function(const char* name) {
  static const std::map<std::string, void*> functions{
      {"eglGetError", address(get_error)},
      {"eglInitialize", address(initialize)},
      {"eglTerminate", address(terminate)},
      {"eglQueryString", address(query_string)},
      {"eglQueryDevicesEXT", address(query_devices)},
      {"eglQueryDeviceStringEXT", address(device_string)},
      {"eglQueryDeviceAttribEXT", address(device_attribute)},
      {"eglQueryDeviceBinaryEXT", address(device_binary)},
      {"eglQueryDisplayAttribEXT", address(display_attribute)},
      {"eglQueryDisplayAttribKHR", address(display_attribute)},
      {"eglChooseConfig", address(choose_config)},
      {"eglCreateContext", address(create_context)},
      {"eglCreatePbufferSurface", address(+[]() -> EGLSurface { return &any_object; })},
      {"glClearColor", address(+[](float r, float g, float b, float a) {
         colour = {r, g, b, a};
       })},
      {"glClear", address(+[] { frame = colour; })},
      {"glReadPixels", address(read_pixel)},
  };
  if (const auto found = functions.find(name); found != functions.end())
    return found->second;
  // libglvnd refuses a driver that lacks any function of EGL 1.4.
  return std::string_view(name).starts_with("egl")
             ? address(+[]() -> EGLBoolean { return EGL_TRUE; })
             : nullptr;
}

void* find_dispatch(const char* name) {
  if (name == questions[0])
    return address(+dispatch<0, const char*, EGLint>);
  if (name == questions[1])
    return address(+dispatch<1, EGLBoolean, EGLint, EGLAttrib*>);
  if (name == questions[2])
    return address(+dispatch<2, EGLBoolean, EGLint, EGLint, void*, EGLint*>);
  return nullptr;
}

void set_dispatch_index(const char* name, int index) {
  if (const auto* question = std::ranges::find(questions, name); question != questions.end())
    dispatch_indexes[question - questions.begin()] = index;
}

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): libglvnd's name
EGLBoolean __egl_Main(uint32_t /*version*/, const __EGLapiExports* exports,
                      __EGLvendorInfo* /*vendor*/, __EGLapiImports* imports) {
  glvnd = exports;
  imports->getPlatformDisplay = get_display;
  imports->getSupportsAPI = [](EGLenum) -> EGLBoolean { return EGL_TRUE; };
  imports->getVendorString = [](int) { return "EGL_MESA_platform_surfaceless"; };
  imports->getProcAddress = find_function;
  imports->getDispatchAddress = find_dispatch;
  imports->setDispatchIndex = set_dispatch_index;
  return EGL_TRUE;
}
