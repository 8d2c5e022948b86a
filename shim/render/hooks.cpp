// The EGL and Vulkan hooks, and the three roads to them: linking, dlsym, and each API's own lookup.

#include "render/hooks.hpp"

#include "process/backend.hpp"
#include "process/loader.hpp"
#include "render/egl.hpp"
#include "render/rule.hpp"
#include "render/vulkan.hpp"

#include <dlfcn.h>
#include <link.h>

// Each row has the symbol, its result, what that is where the process holds no such library, its
// parameters, and what to do with the `real` function. Libraries export no extension's functions,
// so neither does the shim.
// clang-format off
#define GPUBIND_RENDER_HOOKS(EXPORTED, EXTENSION)                                                  \
  EXPORTED(eglGetProcAddress, void*, nullptr, (const char* name),                                  \
           after_lookup(name, real(name), reinterpret_cast<void*>(real)))                          \
  EXPORTED(eglGetDisplay, egl::Display, nullptr, (void* native), egl::get_display(real, native))   \
  EXPORTED(eglGetPlatformDisplay, egl::Display, nullptr,                                           \
           (egl::Enum platform, void* native, const egl::Attrib* attributes),                      \
           egl::get_platform_display(real, platform, native, attributes))                          \
  EXTENSION(eglGetPlatformDisplayEXT, egl::Display, nullptr,                                       \
            (egl::Enum platform, void* native, const egl::Int* attributes),                        \
            egl::get_platform_display(real, platform, native, attributes))                         \
  EXTENSION(eglQueryDeviceStringEXT, const char*, nullptr, (egl::Device device, egl::Int name),    \
            real(egl::before_question(device, name), name))                                        \
  EXTENSION(eglQueryDeviceAttribEXT, egl::Boolean, 0,                                              \
            (egl::Device device, egl::Int name, egl::Attrib* value),                               \
            real(egl::before_question(device, name), name, value))                                 \
  EXTENSION(eglQueryDeviceBinaryEXT, egl::Boolean, 0,                                              \
            (egl::Device device, egl::Int name, egl::Int room, void* value, egl::Int* size),       \
            real(egl::before_question(device, name), name, room, value, size))                     \
  EXPORTED(vkGetInstanceProcAddr, void*, nullptr, (vulkan::Instance instance, const char* name),   \
           after_lookup(name, real(instance, name), reinterpret_cast<void*>(real)))                \
  EXPORTED(vkCreateInstance, vulkan::Result, vulkan::initialization_failed,                        \
           (const vulkan::InstanceCreateInfo* info, const void* allocator, vulkan::Instance* made),\
           vulkan::create_instance(real, info, allocator, made))                                   \
  EXPORTED(vkDestroyInstance, void, void(), (vulkan::Instance instance, const void* allocator),    \
           vulkan::destroy_instance(real, instance, allocator))                                    \
  EXPORTED(vkCreateDevice, vulkan::Result, vulkan::initialization_failed,                          \
           (vulkan::PhysicalDevice device, const vulkan::DeviceCreateInfo* info,                   \
            const void* allocator, void** made),                                                   \
           vulkan::create_device(real, device, info, allocator, made))                             \
  EXPORTED(vkGetPhysicalDeviceProperties2, void, void(),                                           \
           (vulkan::PhysicalDevice device, vulkan::Properties2* answer),                           \
           real(vulkan::before_question(device, vulkan::asks_identity(answer)), answer))           \
  EXTENSION(vkGetPhysicalDeviceProperties2KHR, void, void(),                                       \
            (vulkan::PhysicalDevice device, vulkan::Properties2* answer),                          \
            real(vulkan::before_question(device, vulkan::asks_identity(answer)), answer))          \
  EXPORTED(vkGetPhysicalDeviceSurfaceSupportKHR, vulkan::Result, vulkan::initialization_failed,    \
           (vulkan::PhysicalDevice device, uint32_t family, vulkan::Surface surface,               \
            uint32_t* answer),                                                                     \
           real(vulkan::before_question(device, true), family, surface, answer))
// clang-format on

namespace gpubind::render {
namespace {

#define GPUBIND_ID(symbol, ...) symbol##_id,
enum Id : size_t { GPUBIND_RENDER_HOOKS(GPUBIND_ID, GPUBIND_ID) hook_count };

// Where a hook that a lookup handed out goes on to.
std::array<std::atomic<void*>, hook_count> targets;

void* after_lookup(const char* name, void* found, const void* lookup);

// An address in the first loaded library whose name begins with one of `names`, or null.
const void* find_loaded(std::string_view names) {
  std::pair<std::string_view, uintptr_t> search(names, 0);
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& [prefixes, found] = *static_cast<decltype(search)*>(data);
        for (std::string_view rest = prefixes; !rest.empty();)
          if (base_name(info->dlpi_name).starts_with(take_field(rest, ',')))
            for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum))
              if (segment.p_type == PT_LOAD)
                found = info->dlpi_addr + segment.p_vaddr;
        return found != 0 ? 1 : 0;
      },
      &search);
  return reinterpret_cast<const void*>(search.second); // NOLINT(performance-no-int-to-ptr)
}

// These calls are rare, so each finds the definition that its own caller was linked with. There is
// none after a tail call, or if the Vulkan loader has handed the export out as its own function.
void* linked_target(const char* name, const void* caller) {
  if (void* real = resolve_for_call(name, caller))
    return real;
  const void* library = find_loaded((name[0] == 'e' ? egl_backend : vulkan_backend).libraries);
  return library != nullptr ? beside(library, name) : nullptr;
}

} // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUBIND_BODY(target, Result, missing, parameters, ...)                                     \
  {                                                                                                \
    const auto real = reinterpret_cast<Result(*) parameters>(target);                              \
    return real != nullptr ? (__VA_ARGS__) : missing;                                              \
  }
#define GPUBIND_FOUND(symbol, Result, missing, parameters, ...)                                    \
  static Result symbol##_found parameters GPUBIND_BODY(targets[symbol##_id].load(), Result,        \
                                                       missing, parameters, __VA_ARGS__)
#define GPUBIND_BOTH(symbol, Result, missing, parameters, ...)                                     \
  GPUBIND_FOUND(symbol, Result, missing, parameters, __VA_ARGS__)                                  \
  GPUBIND_EXPORT Result symbol parameters GPUBIND_BODY(                                            \
      linked_target(#symbol, __builtin_return_address(0)), Result, missing, parameters,            \
      __VA_ARGS__)

GPUBIND_RENDER_HOOKS(GPUBIND_BOTH, GPUBIND_FOUND)

namespace {

struct Hook {
  Id id;
  const char* name;
  void* found;
  void* exported;
};

// Code, not a table, which every process would have to relocate.
template <class Matches>
std::optional<Hook> find_hook(Matches matches) {
#define GPUBIND_TRY(symbol, exported)                                                              \
  if (const Hook hook{symbol##_id, #symbol, reinterpret_cast<void*>(symbol##_found), exported};    \
      matches(hook))                                                                               \
    return hook;
#define GPUBIND_TRY_EXPORTED(symbol, ...) GPUBIND_TRY(symbol, reinterpret_cast<void*>(symbol))
#define GPUBIND_TRY_EXTENSION(symbol, ...) GPUBIND_TRY(symbol, nullptr)
  GPUBIND_RENDER_HOOKS(GPUBIND_TRY_EXPORTED, GPUBIND_TRY_EXTENSION)
  return std::nullopt;
}
// NOLINTEND(bugprone-macro-parentheses)

std::optional<Hook> hook_named(std::string_view name) {
  return find_hook([&](const Hook& hook) { return hook.name == name; });
}

bool hooks(std::string_view name) {
  return hook_named(name).has_value();
}

void* offer(const char* name, void* real, const void* /*caller*/) {
  const auto hook = hook_named(name);
  if (!hook || !may_move())
    return real;
  if (void* first = nullptr; targets[hook->id].compare_exchange_strong(first, real)) {
    dlopen(library_of(real), RTLD_LAZY | RTLD_NOLOAD); // so that the target stays good
  } else if (first != real) {
    // A hook has one target. The questions put to a second copy of the library would go unseen.
    name[0] == 'e' ? egl::stand_back() : vulkan::stand_back();
    return real;
  }
  return hook->found;
}

void* after_lookup(const char* name, void* found, const void* lookup) {
  if (name == nullptr || found == nullptr || !hooks(name))
    return found;
  // The Vulkan loader takes its own functions' addresses through the dynamic linker, and so answers
  // with the shim's exports, which do not know which loader it was.
  if (const auto hook = find_hook([&](const Hook& one) { return one.exported == found; })) {
    void* real = beside(lookup, hook->name);
    if (real == nullptr)
      return found;
    found = real;
  }
  // An interposer that comes next may pass on a hook that it got from dlsym.
  return library_of(found) == own_path() ? found : offer(name, found, nullptr);
}

} // namespace

void* beside(const void* neighbour, const char* name) {
  const char* path = library_of(neighbour);
  void* handle = *path != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* symbol = handle != nullptr ? real_dlsym()(handle, name) : nullptr;
  if (symbol != nullptr)
    return symbol;
  // The neighbour is an interposer that has no such function.
  dlerror();
  return next_definition(name, nullptr);
}

} // namespace gpubind::render

// Python wheels bring the Vulkan loader with a hash in its name. Drivers, such as libvulkan_lvp.so
// and libEGL_mesa.so, have functions of the same names.
constinit const gpubind::Backend gpubind::egl_backend{"egl", "libEGL.so,libEGL-", render::hooks,
                                                      render::offer};
constinit const gpubind::Backend gpubind::vulkan_backend{"vk", "libvulkan.so,libvulkan-",
                                                         render::hooks, render::offer};
