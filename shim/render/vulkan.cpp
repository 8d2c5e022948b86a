// Creates Vulkan's logical devices on the process's own GPU. See vulkan.hpp.
//
// By the time it calls vkCreateDevice, the program has read the capabilities of the physical device
// that it took, and it goes on using that handle afterwards. So the shim replaces the device only
// by one with the same capabilities. The GPUs of a cluster's node normally have them.

#include "render/vulkan.hpp"

#include "process/pages.hpp"
#include "process/state.hpp"
#include "render/hooks.hpp"
#include "render/rule.hpp"

namespace gpubind::vulkan {
namespace {

std::atomic<bool> program_chooses;

// True if the program has a window. It then needs the GPU that drives the screen, and is not moved.
std::atomic<bool> shows_window;

// A live instance whose physical devices the shim can ask for their identities. The devices of any
// other instance are never moved.
struct InstanceEntry {
  std::atomic<Instance> instance;
  std::atomic<const void*> key; // see `key_of`
  render::Moves moves;
};
constinit std::array<InstanceEntry, 32> instances{};

// Returns a key that an instance shares with all its physical devices. The Vulkan loader's
// interface for layers promises that their handles point to objects that start with the same
// pointer.
const void* key_of(const void* handle) {
  return *static_cast<const void* const*>(handle);
}

// Returns the entry for an instance, or for the instance that a physical device belongs to. Returns
// null if the instance has no entry.
InstanceEntry* instance_of(const void* handle) {
  for (InstanceEntry& entry : instances)
    if (handle != nullptr && entry.key != nullptr && entry.key == key_of(handle))
      return &entry;
  return nullptr;
}

void remember(Instance instance) {
  for (InstanceEntry& entry : instances)
    if (Instance held = nullptr; entry.instance.compare_exchange_strong(held, instance)) {
      entry.key = key_of(instance);
      return;
    }
}

template <class Info>
bool enables(const Info& info, std::string_view extension) {
  return std::ranges::any_of(std::span(info.extensions, info.extension_count),
                             [&](const char* name) { return name == extension; });
}

// Returns whether a structure of the given type is chained to `first`.
bool chain_contains(const Link& first, Type type) {
  for (const Link* link = first.next; link != nullptr; link = link->next)
    if (link->type == type)
      return true;
  return false;
}

// The properties of a physical device that a program reads, and relies on, before it creates a
// logical device.
struct Capabilities {
  Properties2 properties;
  MemoryProperties memory;
  std::array<QueueFamily, 32> queues;
  uint32_t extension_count;
};

// Calls the real functions of the Vulkan loader that holds `known_function`, without the shim's
// hooks. It converts to false if that loader lacks a function that the shim needs.
class Loader {
public:
  explicit Loader(const void* known_function) : known_function_(known_function) {}

  explicit operator bool() const {
    return list_ != nullptr && properties_ != nullptr && memory_ != nullptr && queues_ != nullptr &&
           extensions_ != nullptr && capabilities_;
  }

  [[nodiscard]] std::span<PhysicalDevice> list(Instance instance,
                                               std::span<PhysicalDevice> buffer) const {
    auto count = static_cast<uint32_t>(buffer.size());
    return buffer.first(list_(instance, &count, buffer.data()) >= success ? count : 0);
  }

  // Collects what identifies the device's GPU. A driver skips the chained structures that it does
  // not know. Their fields then stay zero, which matches no GPU.
  [[nodiscard]] render::Device describe(PhysicalDevice device) const {
    PciProperties pci{{Type::pci_properties, nullptr}, {}};
    IdProperties id{{Type::id_properties, &pci.link}, {}, {}};
    Properties2& properties = capabilities_.items()[0].properties;
    properties.link = {Type::properties_2, &id.link};
    properties_(device, &properties);
    return {device, properties.device_type == device_type_cpu, id.uuid, pci.address};
  }

  // Returns whether a program that has prepared for one of the devices can run on the other.
  // Features and extensions need no comparison one by one, because vkCreateDevice itself fails if
  // the device lacks one that the program asks for.
  [[nodiscard]] bool are_alike(PhysicalDevice one, PhysicalDevice other) const {
    const Capabilities& a = read(one, capabilities_.items()[0]);
    const Capabilities& b = read(other, capabilities_.items()[1]);
    return a.properties.vendor == b.properties.vendor &&
           a.properties.driver_version == b.properties.driver_version && a.queues == b.queues &&
           a.memory.types == b.memory.types &&
           (a.properties.model == b.properties.model ||
            (a.properties.limits == b.properties.limits && a.extension_count == b.extension_count));
  }

private:
  const Capabilities& read(PhysicalDevice device, Capabilities& capabilities) const {
    std::ranges::fill(std::as_writable_bytes(std::span(&capabilities, 1)), std::byte{});
    capabilities.properties.link.type = Type::properties_2;
    properties_(device, &capabilities.properties);
    memory_(device, &capabilities.memory);
    auto& types = capabilities.memory.types;
    for (size_t unused = capabilities.memory.type_count; unused < types.size(); ++unused)
      types[unused] = {};
    auto count = static_cast<uint32_t>(capabilities.queues.size());
    queues_(device, &count, capabilities.queues.data());
    extensions_(device, nullptr, &capabilities.extension_count, nullptr);
    return capabilities;
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(render::function_in_library_of(known_function_, name));
  }

  const void* known_function_;
  Pages<Capabilities> capabilities_{2};
  EnumeratePhysicalDevices* list_ = find<EnumeratePhysicalDevices>("vkEnumeratePhysicalDevices");
  GetProperties2* properties_ = find<GetProperties2>("vkGetPhysicalDeviceProperties2");
  GetMemoryProperties* memory_ = find<GetMemoryProperties>("vkGetPhysicalDeviceMemoryProperties");
  GetQueueFamilies* queues_ = find<GetQueueFamilies>("vkGetPhysicalDeviceQueueFamilyProperties");
  EnumerateDeviceExtensions* extensions_ =
      find<EnumerateDeviceExtensions>("vkEnumerateDeviceExtensionProperties");
};

struct Target {
  render::Move move;
  PhysicalDevice device;
};

// Returns the device to use in place of `taken`, or nothing if the program keeps the device that it
// took. A device that the program names as part of a device group is never replaced.
std::optional<Target> find_own(const Loader& loader, Instance instance, PhysicalDevice taken,
                               bool is_in_group) {
  const Pages<PhysicalDevice> handles(render::max_devices);
  const Pages<render::Device> buffer(render::max_devices);
  if (!loader || !handles || !buffer)
    return std::nullopt;
  size_t count = 0;
  for (PhysicalDevice device : loader.list(instance, handles.items()))
    buffer.items()[count++] = loader.describe(device);
  const render::Devices devices = buffer.items().first(count);
  const auto move = render::find_move({"Vulkan", devices, taken, program_chooses || is_in_group});
  if (!move)
    return std::nullopt;
  for (const render::Device& device : devices)
    if (!is_in_group && move->leads_to(device) && loader.are_alike(taken, device.handle))
      return Target{*move, device.handle};
  render::report_failed_move(*move, "Vulkan",
                             is_in_group ? "the program names its devices in a group"
                                         : "the program has prepared for another model");
  return std::nullopt;
}

// Returns whether the logical device is meant to draw into a window. The swapchain extension alone
// does not show that, because headless engines also enable it wherever it is available.
bool is_for_window(const DeviceCreateInfo& info) {
  return shows_window || (enables(info, "VK_KHR_swapchain") && render::has_display_server());
}

} // namespace

Result create_instance(CreateInstance* real, const InstanceCreateInfo* info, const void* allocator,
                       Instance* instance) {
  if (info == nullptr || !render::may_move())
    return real(info, allocator, instance);
  // Under Vulkan 1.0, a device reports its identity only if the instance has this extension. So the
  // shim adds the extension if it may have to move a device. If the loader does not have it, the
  // instance is created as the program asked.
  constexpr const char* needed = "VK_KHR_get_physical_device_properties2";
  const bool can_ask = enables(*info, needed) || (info->application != nullptr &&
                                                  info->application->api_version >= version_1_1);
  Result result = extension_not_present;
  if (can_ask) {
    result = real(info, allocator, instance);
  } else if (const Pages<const char*> names(info->extension_count + 1);
             names && render::may_find_move(program_chooses)) {
    *std::copy_n(info->extensions, info->extension_count, names.items().data()) = needed;
    InstanceCreateInfo extended = *info;
    extended.extensions = names.items().data();
    ++extended.extension_count;
    result = real(&extended, allocator, instance);
  }
  if (result == success)
    remember(*instance);
  return !can_ask && result == extension_not_present ? real(info, allocator, instance) : result;
}

void destroy_instance(DestroyInstance* real, Instance instance, const void* allocator) {
  if (InstanceEntry* entry = instance_of(instance)) {
    entry->key = nullptr;
    entry->moves.clear();
    entry->instance = nullptr;
  }
  real(instance, allocator);
}

Result create_device(CreateDevice* real, PhysicalDevice taken, const DeviceCreateInfo* info,
                     const void* allocator, void** device) {
  InstanceEntry* entry = instance_of(taken);
  if (entry == nullptr || info == nullptr || is_for_window(*info))
    return real(taken, info, allocator, device);
  const bool is_in_group = chain_contains(info->link, Type::device_group_create_info);
  if (PhysicalDevice own = is_in_group ? nullptr : entry->moves.find(taken))
    return real(own, info, allocator, device);
  const std::optional<Target> own =
      render::may_find_move(program_chooses || is_in_group)
          ? find_own(Loader(reinterpret_cast<void*>(real)), entry->instance, taken, is_in_group)
          : std::nullopt;
  if (!own)
    return real(taken, info, allocator, device);
  Result result = real(own->device, info, allocator, device);
  if (result == success) {
    entry->moves.add(taken, own->device);
    explain("this Vulkan device is made on the own GPU, ", own->move.gpu.address);
  } else if (!own->move.is_required) {
    // The own GPU has refused, so fall back to the device that the program took. Warn only if that
    // one works, since otherwise the failure has nothing to do with the move.
    result = real(taken, info, allocator, device);
    if (result == success)
      render::report_failed_move(own->move, "Vulkan", "vkCreateDevice fails there");
  }
  return result;
}

PhysicalDevice device_to_query_for_surface(PhysicalDevice device) {
  PhysicalDevice asked = device_to_query(device, true);
  if (asked == device)
    shows_window = true;
  return asked;
}

PhysicalDevice device_to_query(PhysicalDevice device, bool tells_devices_apart) {
  const InstanceEntry* entry = instance_of(device);
  if (PhysicalDevice own = entry != nullptr ? entry->moves.find(device) : nullptr)
    return own;
  if (tells_devices_apart)
    leave_choice_to_program();
  return device;
}

bool asks_identity(const Properties2* question) {
  constexpr std::array identities{Type::id_properties, Type::vulkan_1_1_properties,
                                  Type::pci_properties, Type::drm_properties};
  return question != nullptr && std::ranges::any_of(identities, [&](Type type) {
           return chain_contains(question->link, type);
         });
}

void leave_choice_to_program() {
  if (!program_chooses.exchange(true) && render::may_move())
    explain("the program chooses its Vulkan device itself");
}

} // namespace gpubind::vulkan
