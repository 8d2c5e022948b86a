// An EGL program: `egl_client ROAD STEP...` prints one word for each step.
//
// ROAD is how it finds its functions: `linked` (in the build that links libEGL), `dlsym`, or
// `lookup`, which asks eglGetProcAddress for all. A step that opens a display prints its vendor.

#define EGL_EGLEXT_PROTOTYPES

#include "steps.hpp"

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <array>
#include <dlfcn.h>
#include <string>
#include <vector>

namespace {

std::string road;

#ifdef LINKED
#define EXPORTED(name) (name)
#else
void* from_library(const char* name) {
  static void* library = dlopen("libEGL.so.1", RTLD_NOW);
  return dlsym(library, name);
}
#define EXPORTED(name) reinterpret_cast<decltype(&(name))>(from_library(#name))
#endif
#define LOOKED_UP(name) reinterpret_cast<decltype(&(name))>(EXPORTED(eglGetProcAddress)(#name))
#define CORE(name) (road == "lookup" ? LOOKED_UP(name) : EXPORTED(name))

std::vector<EGLDeviceEXT> devices() {
  std::vector<EGLDeviceEXT> found(64);
  EGLint count = 0;
  LOOKED_UP(eglQueryDevicesEXT)(64, found.data(), &count);
  found.resize(count);
  return found;
}

std::string render(EGLDisplay display) {
  if (display == EGL_NO_DISPLAY || CORE(eglGetError)() != EGL_SUCCESS)
    return "no-display";
  if (CORE(eglInitialize)(display, nullptr, nullptr) == EGL_FALSE)
    return "failed";
  const std::array<EGLint, 5> wishes{EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE,
                                     EGL_OPENGL_ES2_BIT, EGL_NONE};
  const std::array<EGLint, 3> version{EGL_CONTEXT_CLIENT_VERSION, 2, EGL_NONE};
  EGLConfig config = nullptr;
  EGLint count = 0;
  CORE(eglChooseConfig)(display, wishes.data(), &config, 1, &count);
  if (CORE(eglCreateContext)(display, config, EGL_NO_CONTEXT, version.data()) == EGL_NO_CONTEXT)
    return "no-context";
  return CORE(eglQueryString)(display, EGL_VENDOR);
}

EGLDisplay display_on(EGLDeviceEXT device) {
  return LOOKED_UP(eglGetPlatformDisplayEXT)(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
}

// The device's CUDA ordinal, the last byte of its UUID, or the number of its DRM card.
long identity(const std::string& kind, EGLDeviceEXT device) {
  if (kind == "cuda") {
    EGLAttrib ordinal = -1;
    LOOKED_UP(eglQueryDeviceAttribEXT)(device, EGL_CUDA_DEVICE_NV, &ordinal);
    return ordinal;
  }
  if (kind == "uuid") {
    std::array<unsigned char, 16> uuid{};
    EGLint size = 0;
    LOOKED_UP(eglQueryDeviceBinaryEXT)(device, EGL_DEVICE_UUID_EXT, 16, uuid.data(), &size);
    return uuid.back();
  }
  const char* node = LOOKED_UP(eglQueryDeviceStringEXT)(device, EGL_DRM_DEVICE_FILE_EXT);
  return node != nullptr ? std::stol(std::string(node).substr(sizeof "/dev/dri/card" - 1)) : -1;
}

std::string take(const std::string& step, long number) {
  if (step == "default")
    return render(CORE(eglGetDisplay)(EGL_DEFAULT_DISPLAY));
  if (step == "surfaceless" || step == "x11")
    return render(CORE(eglGetPlatformDisplay)(
        step == "x11" ? EGL_PLATFORM_X11_KHR : EGL_PLATFORM_SURFACELESS_MESA, nullptr, nullptr));
  if (step == "device")
    return render(display_on(devices().at(number)));
  if (step == "device-1.5")
    return render(
        CORE(eglGetPlatformDisplay)(EGL_PLATFORM_DEVICE_EXT, devices().at(number), nullptr));
  if (step == "device-1.4")
    return render(CORE(eglGetDisplay)(static_cast<EGLNativeDisplayType>(devices().at(number))));
  if (step == "explicit") {
    const std::array<EGLAttrib, 3> attributes{
        EGL_DEVICE_EXT, reinterpret_cast<EGLAttrib>(devices().at(number)), EGL_NONE};
    return render(
        CORE(eglGetPlatformDisplay)(EGL_PLATFORM_SURFACELESS_MESA, nullptr, attributes.data()));
  }
  if (step == "bad-device")
    return display_on(&road) == EGL_NO_DISPLAY ? std::to_string(CORE(eglGetError)()) : "opened";
  if (step == "count")
    return std::to_string(devices().size());
  if (step == "extensions")
    return LOOKED_UP(eglQueryDeviceStringEXT)(devices().at(number), EGL_EXTENSIONS) != nullptr
               ? "listed"
               : "none";
  if (step == "cuda-loaded")
    return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr ? "yes" : "no";
  if (step.ends_with("-of"))
    return std::to_string(identity(step.substr(0, step.size() - 3), devices().at(number)));
  for (EGLDeviceEXT device : devices())
    if (identity(step, device) == number)
      return render(display_on(device));
  return "no-match";
}

} // namespace

int main(int argc, char** argv) {
  road = argv[1];
  take_steps(argc, argv, take);
}
