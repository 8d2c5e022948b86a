// The hooks for EGL and Vulkan. A program can reach them in three ways: by linking, through dlsym,
// or through the API's own lookup function, which is eglGetProcAddress or vkGetInstanceProcAddr.

#include "render/hooks.hpp"

#include "interpose/backend.hpp"
#include "interpose/loader.hpp"
#include "render/egl.hpp"
#include "render/rule.hpp"
#include "render/vulkan.hpp"

#include <dlfcn.h>

// The table of hooks. Each row has:
// - the function's name;
// - its return type;
// - the value to return if the process has not loaded the real library;
// - its parameters;
// - the hook's body, an expression in which `real` is the real function.
//
// The shim exports the EXPORTED rows. The real libraries do not export the functions in the
// EXTENSION rows, so the shim does not either, and hands those hooks out only from lookups.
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
            real(egl::device_to_query(device, name), name))                                        \
  EXTENSION(eglQueryDeviceAttribEXT, egl::Boolean, 0,                                              \
            (egl::Device device, egl::Int name, egl::Attrib* value),                               \
            real(egl::device_to_query(device, name), name, value))                                 \
  EXTENSION(eglQueryDeviceBinaryEXT, egl::Boolean, 0,                                              \
            (egl::Device device, egl::Int name, egl::Int max, void* value, egl::Int* size),        \
            real(egl::device_to_query(device, name), name, max, value, size))                      \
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
           real(vulkan::device_to_query(device, vulkan::asks_identity(answer)), answer))           \
  EXTENSION(vkGetPhysicalDeviceProperties2KHR, void, void(),                                       \
            (vulkan::PhysicalDevice device, vulkan::Properties2* answer),                          \
            real(vulkan::device_to_query(device, vulkan::asks_identity(answer)), answer))          \
  EXPORTED(vkGetPhysicalDeviceSurfaceSupportKHR, vulkan::Result, vulkan::initialization_failed,    \
           (vulkan::PhysicalDevice device, uint32_t family, vulkan::Surface surface,               \
            uint32_t* answer),                                                                     \
           real(vulkan::device_to_query_for_surface(device), family, surface, answer))
// clang-format on

namespace gpubind::render {
namespace {

#define GPUBIND_ID(symbol, ...) symbol##_id,
enum Id : size_t { GPUBIND_RENDER_HOOKS(GPUBIND_ID, GPUBIND_ID) hook_count };

// For each hook that a lookup has handed out, the real function that it calls.
std::array<std::atomic<void*>, hook_count> targets;

void* after_lookup(const char* name, void* found, const void* lookup);

} // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUBIND_BODY(target, Result, missing, parameters, ...)                                     \
  {                                                                                                \
    const auto real = reinterpret_cast<Result(*) parameters>(target);                              \
    return real != nullptr ? (__VA_ARGS__) : missing;                                              \
  }
// Defines `SYMBOL_found`, the entry point that lookups hand out.
#define GPUBIND_FOUND(symbol, Result, missing, parameters, ...)                                    \
  static Result symbol##_found parameters GPUBIND_BODY(targets[symbol##_id].load(), Result,        \
                                                       missing, parameters, __VA_ARGS__)
// Defines that entry point and the exported one. These functions are called rarely, so the exported
// hook caches nothing: on each call it finds the definition that its caller would have been bound
// to.
// clang-format off
#define GPUBIND_BOTH(symbol, Result, missing, parameters, ...)                                     \
  GPUBIND_FOUND(symbol, Result, missing, parameters, __VA_ARGS__)                                  \
  extern "C" __attribute__((used)) Result gpubind_##symbol parameters                              \
    GPUBIND_BODY(resolve_for_call(#symbol, __builtin_return_address(0)), Result, missing,          \
                 parameters, __VA_ARGS__)                                                          \
  GPUBIND_EXPORT_AS(symbol, gpubind_##symbol)
// clang-format on

GPUBIND_RENDER_HOOKS(GPUBIND_BOTH, GPUBIND_FOUND)

namespace {

struct Hook {
  Id id;
  const char* name;
  void* found; // the entry point that lookups hand out
};

// Returns the first hook for which `matches` returns true. This is a chain of `if` statements,
// because a table of pointers would have to be relocated at the start of every process that loads
// the shim.
template <class Matches>
std::optional<Hook> find_hook(Matches matches) {
#define GPUBIND_TRY(symbol, ...)                                                                   \
  if (const Hook hook{symbol##_id, #symbol, reinterpret_cast<void*>(symbol##_found)};              \
      matches(hook))                                                                               \
    return hook;
  GPUBIND_RENDER_HOOKS(GPUBIND_TRY, GPUBIND_TRY)
  return std::nullopt;
}
// NOLINTEND(bugprone-macro-parentheses)

std::optional<Hook> hook_named(std::string_view name) {
  return find_hook([&](const Hook& hook) { return hook.name == name; });
}

bool has_hook(std::string_view name) {
  return hook_named(name).has_value();
}

// Returns the pointer that a lookup of `name` should hand out: the hook, or `real` itself.
void* hook_for(const char* name, void* real, const void* /*caller*/) {
  const auto hook = hook_named(name);
  if (!hook || !may_move())
    return real;
  if (void* first = nullptr; targets[hook->id].compare_exchange_strong(first, real)) {
    keep_loaded(real);
  } else if (first != real) {
    // A hook can remember only one real function, so a second copy of the library gets no hooks.
    // The shim would not see the program ask that copy about the devices, so it must assume that
    // the program chooses its device itself.
    name[0] == 'e' ? egl::leave_choice_to_program() : vulkan::leave_choice_to_program();
    return real;
  }
  return hook->found;
}

// Returns what the program gets after the real eglGetProcAddress or vkGetInstanceProcAddr, which is
// at `lookup`, has returned `found` for `name`.
void* after_lookup(const char* name, void* found, const void* lookup) {
  if (name == nullptr || found == nullptr || !has_hook(name))
    return found;
  if (library_of(found) != own_path())
    return hook_for(name, found, nullptr);
  // The answer points into the shim. It may be a hook that an interposer after the shim got from
  // dlsym and has passed on. That hook already knows its real function.
  if (find_hook([&](const Hook& hook) { return hook.found == found; }))
    return found;
  // Otherwise it is one of the shim's exports. The Vulkan loader takes the addresses of its own
  // functions through the dynamic linker, which binds them to the shim. An export cannot tell which
  // copy of the loader to call, so find the real function in the loader that has answered. The
  // loader exports vkGetPhysicalDeviceProperties2KHR only without its suffix.
  const bool is_alias = hook_named(name)->id == vkGetPhysicalDeviceProperties2KHR_id;
  void* real = function_in_library_of(lookup, is_alias ? "vkGetPhysicalDeviceProperties2" : name);
  return real != nullptr ? hook_for(name, real, nullptr) : found;
}

} // namespace

void* function_in_library_of(const void* known_function, const char* name) {
  const char* path = library_of(known_function);
  void* handle = *path != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* symbol = handle != nullptr ? quiet_lookup(handle, name) : nullptr;
  // `known_function` may belong to an interposer that does not define `name`.
  return symbol != nullptr ? symbol : next_definition(name, nullptr);
}

} // namespace gpubind::render

// The names that end in a dash match the copies in Python wheels, which bring the Vulkan loader
// with a hash in its file name. A plain "libvulkan" or "libEGL" would match too much: drivers such
// as libvulkan_lvp.so and libEGL_mesa.so have functions of the same names, and must not be hooked.
constinit const gpubind::Backend gpubind::egl_backend{"egl", "libEGL.so,libEGL-", render::has_hook,
                                                      render::hook_for};
constinit const gpubind::Backend gpubind::vulkan_backend{"vk", "libvulkan.so,libvulkan-",
                                                         render::has_hook, render::hook_for};
