// Vulkan: a logical device on a guessed physical device is made on the process's own GPU.
//
// By then the program has read the abilities of the device that it took, and it goes on using that
// handle. So the two must be alike, as the GPUs of a cluster's node are.

#include "render/vulkan.hpp"

#include "process/pages.hpp"
#include "process/state.hpp"
#include "render/hooks.hpp"
#include "render/rule.hpp"

namespace gpubind::vulkan {
namespace {

using render::Match;

std::atomic<bool> program_chooses;

// The live instances whose devices can tell who they are.
struct Known {
  std::atomic<Instance> instance;
  std::atomic<const void*> key;
  render::Moves moves;
};
constinit std::array<Known, 32> known{};

// The loader's interface for layers promises that an instance and its physical devices begin with
// the same pointer.
const void* key_of(const void* handle) {
  return *static_cast<const void* const*>(handle);
}

Known* owner_of(const void* handle) {
  for (Known& entry : known)
    if (handle != nullptr && entry.key != nullptr && entry.key == key_of(handle))
      return &entry;
  return nullptr;
}

void remember(Instance instance) {
  for (Known& entry : known)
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

bool holds(const Link& first, Type type) {
  for (const Link* link = first.next; link != nullptr; link = link->next)
    if (link->type == type)
      return true;
  return false;
}

// What a program builds on before it makes a logical device.
struct Abilities {
  Properties2 properties;
  MemoryProperties memory;
  std::array<QueueFamily, 32> queues;
  uint32_t extension_count;
};

// The functions of the loader that holds `neighbour`, past the shim's hooks.
class Loader {
public:
  explicit Loader(const void* neighbour) : neighbour_(neighbour) {}

  explicit operator bool() const {
    return list_ != nullptr && properties_ != nullptr && memory_ != nullptr && queues_ != nullptr &&
           extensions_ != nullptr && abilities_;
  }

  [[nodiscard]] std::span<PhysicalDevice> list(Instance instance,
                                               std::span<PhysicalDevice> room) const {
    auto count = static_cast<uint32_t>(room.size());
    return room.first(list_(instance, &count, room.data()) >= success ? count : 0);
  }

  // A driver skips the structures that it does not know, and zeros match no GPU.
  [[nodiscard]] render::Device describe(const Record& record, PhysicalDevice device) const {
    PciProperties pci{{Type::pci_properties, nullptr}, {}};
    IdProperties id{{Type::id_properties, &pci.link}, {}, {}};
    Properties2& properties = abilities_.items()[0].properties;
    properties.link = {Type::properties_2, &id.link};
    properties_(device, &properties);
    const Match match = render::is_own_uuid(record, id.uuid)          ? Match::uuid
                        : render::is_own_address(record, pci.address) ? Match::address
                                                                      : Match::none;
    return {device, match, properties.device_type == device_type_cpu};
  }

  // vkCreateDevice itself checks the features and extensions that the program has asked for.
  [[nodiscard]] bool are_alike(PhysicalDevice one, PhysicalDevice other) const {
    const Abilities& a = read(one, abilities_.items()[0]);
    const Abilities& b = read(other, abilities_.items()[1]);
    return a.properties.vendor == b.properties.vendor &&
           a.properties.driver_version == b.properties.driver_version && a.queues == b.queues &&
           a.memory.types == b.memory.types &&
           (a.properties.model == b.properties.model ||
            (a.properties.limits == b.properties.limits && a.extension_count == b.extension_count));
  }

private:
  const Abilities& read(PhysicalDevice device, Abilities& abilities) const {
    std::ranges::fill(std::as_writable_bytes(std::span(&abilities, 1)), std::byte{});
    abilities.properties.link.type = Type::properties_2;
    properties_(device, &abilities.properties);
    memory_(device, &abilities.memory);
    auto& types = abilities.memory.types;
    for (size_t unused = abilities.memory.type_count; unused < types.size(); ++unused)
      types[unused] = {};
    auto count = static_cast<uint32_t>(abilities.queues.size());
    queues_(device, &count, abilities.queues.data());
    extensions_(device, nullptr, &abilities.extension_count, nullptr);
    return abilities;
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(render::beside(neighbour_, name));
  }

  const void* neighbour_;
  Pages<Abilities> abilities_{2};
  EnumeratePhysicalDevices* list_ = find<EnumeratePhysicalDevices>("vkEnumeratePhysicalDevices");
  GetProperties2* properties_ = find<GetProperties2>("vkGetPhysicalDeviceProperties2");
  GetMemoryProperties* memory_ = find<GetMemoryProperties>("vkGetPhysicalDeviceMemoryProperties");
  GetQueueFamilies* queues_ = find<GetQueueFamilies>("vkGetPhysicalDeviceQueueFamilyProperties");
  EnumerateDeviceExtensions* extensions_ =
      find<EnumerateDeviceExtensions>("vkEnumerateDeviceExtensionProperties");
};

PhysicalDevice find_own(const Record& record, const Loader& loader, Instance instance,
                        PhysicalDevice taken) {
  const Pages<PhysicalDevice> handles(render::max_devices);
  const Pages<render::Device> room(render::max_devices);
  if (!loader || !handles || !room)
    return nullptr;
  size_t count = 0;
  for (PhysicalDevice device : loader.list(instance, handles.items()))
    room.items()[count++] = loader.describe(record, device);
  const render::Devices devices = room.items().first(count);
  const Match match = render::match_to_move_to(record, "Vulkan", devices, taken);
  if (match == Match::none)
    return nullptr;
  for (const render::Device& device : devices)
    if (device.match == match && loader.are_alike(taken, device.handle))
      return device.handle;
  render::warn_not_moved(record, "Vulkan", "the program has prepared for another model");
  return nullptr;
}

// Headless engines enable swapchains too, wherever they can.
bool names_its_device(const DeviceCreateInfo& info) {
  return holds(info.link, Type::device_group_create_info) ||
         (enables(info, "VK_KHR_swapchain") && render::has_display_server());
}

} // namespace

Result create_instance(CreateInstance* real, const InstanceCreateInfo* info, const void* allocator,
                       Instance* instance) {
  if (info == nullptr || program_chooses || !render::may_move())
    return real(info, allocator, instance);
  // Under Vulkan 1.0, devices tell who they are only with this extension.
  constexpr const char* needed = "VK_KHR_get_physical_device_properties2";
  const bool can_ask = enables(*info, needed) || (info->application != nullptr &&
                                                  info->application->api_version >= version_1_1);
  Result result = extension_not_present;
  if (can_ask) {
    result = real(info, allocator, instance);
  } else if (const Pages<const char*> names(info->extension_count + 1);
             names && render::render_record() != nullptr) {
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
  if (Known* entry = owner_of(instance)) {
    entry->key = nullptr;
    entry->moves.clear();
    entry->instance = nullptr;
  }
  real(instance, allocator);
}

Result create_device(CreateDevice* real, PhysicalDevice taken, const DeviceCreateInfo* info,
                     const void* allocator, void** device) {
  Known* entry = owner_of(taken);
  if (entry == nullptr || info == nullptr || names_its_device(*info))
    return real(taken, info, allocator, device);
  if (PhysicalDevice own = entry->moves.find(taken))
    return real(own, info, allocator, device);
  const Record* record = program_chooses ? nullptr : render::render_record();
  PhysicalDevice own = record != nullptr ? find_own(*record, Loader(reinterpret_cast<void*>(real)),
                                                    entry->instance, taken)
                                         : nullptr;
  if (own != nullptr && real(own, info, allocator, device) == success) {
    entry->moves.add(taken, own);
    explain("this Vulkan device is made on the own GPU, ", record->gpus);
    return success;
  }
  const Result result = real(taken, info, allocator, device);
  if (own != nullptr && result == success)
    render::warn_not_moved(*record, "Vulkan", "vkCreateDevice fails there");
  return result;
}

PhysicalDevice before_question(PhysicalDevice device, bool tells_devices_apart) {
  const Known* entry = owner_of(device);
  if (PhysicalDevice own = entry != nullptr ? entry->moves.find(device) : nullptr)
    return own;
  if (tells_devices_apart)
    stand_back();
  return device;
}

bool asks_identity(const Properties2* question) {
  constexpr std::array identities{Type::id_properties, Type::vulkan_1_1_properties,
                                  Type::pci_properties, Type::drm_properties};
  return question != nullptr &&
         std::ranges::any_of(identities, [&](Type type) { return holds(question->link, type); });
}

void stand_back() {
  if (!program_chooses.exchange(true) && render::may_move())
    explain("the program chooses its Vulkan device itself");
}

} // namespace gpubind::vulkan
