// The few types and constants of Vulkan that the shim needs, so that it builds without Vulkan's
// headers. tests/graphics/abi_check.cpp compares them with the real headers.
#pragma once

#include <array>
#include <cstdint>

namespace gpubind::vulkan {

using Result = int32_t;
using Instance = void*;
using PhysicalDevice = void*;
using Surface = uint64_t;

constexpr Result success = 0;
constexpr Result initialization_failed = -3;
constexpr Result extension_not_present = -7;
constexpr uint32_t version_1_1 = 1U << 22 | 1U << 12;
constexpr uint32_t device_type_cpu = 4;

enum class Type : uint32_t {
  vulkan_1_1_properties = 50,
  properties_2 = 1000059001,
  device_group_create_info = 1000070001,
  id_properties = 1000071004,
  pci_properties = 1000212000,
  drm_properties = 1000353000,
};

// Vulkan extends a structure by chaining others to it. Each of them starts with these two fields,
// which Vulkan calls sType and pNext.
struct Link {
  Type type;
  Link* next;
};

struct ApplicationInfo {
  Link link;
  const char* name;
  uint32_t version;
  const char* engine_name;
  uint32_t engine_version;
  uint32_t api_version;
};

struct InstanceCreateInfo {
  Link link;
  uint32_t flags;
  const ApplicationInfo* application;
  uint32_t layer_count;
  const char* const* layers;
  uint32_t extension_count;
  const char* const* extensions;
};

struct DeviceCreateInfo {
  Link link;
  uint32_t flags;
  uint32_t queue_count;
  const void* queues;
  uint32_t layer_count;
  const char* const* layers;
  uint32_t extension_count;
  const char* const* extensions;
  const void* features;
};

struct Properties2 {
  Link link;
  uint32_t api_version;
  uint32_t driver_version;
  uint32_t vendor;
  uint32_t model;
  uint32_t device_type;
  std::array<char, 256> name;
  std::array<uint8_t, 16> cache_uuid;
  std::array<uint64_t, 63> limits;
  std::array<uint32_t, 5> sparse;
};

struct IdProperties {
  Link link;
  std::array<uint8_t, 16> uuid;
  std::array<uint8_t, 32> rest;
};

struct PciProperties {
  Link link;
  std::array<uint32_t, 4> address; // domain, bus, device, function
};

struct MemoryProperties {
  uint32_t type_count;
  std::array<std::array<uint32_t, 2>, 32> types;
  uint32_t heap_count;
  std::array<std::array<uint64_t, 2>, 16> heaps;
};

using QueueFamily = std::array<uint32_t, 6>;

using GetInstanceProcAddr = void*(Instance, const char*);
using CreateInstance = Result(const InstanceCreateInfo*, const void*, Instance*);
using DestroyInstance = void(Instance, const void*);
using CreateDevice = Result(PhysicalDevice, const DeviceCreateInfo*, const void*, void**);
using EnumeratePhysicalDevices = Result(Instance, uint32_t*, PhysicalDevice*);
using EnumerateDeviceExtensions = Result(PhysicalDevice, const char*, uint32_t*, void*);
using GetProperties2 = void(PhysicalDevice, Properties2*);
using GetMemoryProperties = void(PhysicalDevice, MemoryProperties*);
using GetQueueFamilies = void(PhysicalDevice, uint32_t*, QueueFamily*);
using GetSurfaceSupport = Result(PhysicalDevice, uint32_t, Surface, uint32_t*);

} // namespace gpubind::vulkan
