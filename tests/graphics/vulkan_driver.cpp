// A stand-in Vulkan driver, loaded by the real loader. It draws nothing; a logical device's
// vkGetDeviceMemoryCommitment tells which PCI bus it is on.

#include "devices.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <vulkan/vulkan_core.h>
// After the types that it uses.
#include <vulkan/vk_icd.h>

namespace {

// The loader keeps its dispatch table in the first word of each object.
struct Gpu {
  VK_LOADER_DATA loader{ICD_LOADER_MAGIC};
  graphics::Renderer renderer;
};

struct Instance {
  VK_LOADER_DATA loader{ICD_LOADER_MAGIC};
  std::vector<Gpu> gpus;
};

template <class T>
VkResult answer(const std::vector<T>& items, uint32_t* count, T* out) {
  *count = out != nullptr ? std::min<size_t>(*count, items.size()) : items.size();
  if (out != nullptr)
    std::copy_n(items.begin(), *count, out);
  return *count < items.size() ? VK_INCOMPLETE : VK_SUCCESS;
}

VkResult instance_extensions(const char* /*layer*/, uint32_t* count, VkExtensionProperties* out) {
  return answer({{VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME, 2},
                 {VK_KHR_SURFACE_EXTENSION_NAME, 25},
                 {VK_EXT_HEADLESS_SURFACE_EXTENSION_NAME, 1}},
                count, out);
}

VkResult device_extensions(Gpu* gpu, const char* /*layer*/, uint32_t* count,
                           VkExtensionProperties* out) {
  std::vector<VkExtensionProperties> all{{VK_KHR_SWAPCHAIN_EXTENSION_NAME, 70}};
  if (gpu->renderer.has_node())
    all.push_back({VK_EXT_PCI_BUS_INFO_EXTENSION_NAME, 2});
  return answer(all, count, out);
}

VkResult create_instance(const void* /*info*/, const void* /*allocator*/, Instance** made) {
  *made = new Instance;
  for (const graphics::Renderer& renderer : graphics::renderers())
    (*made)->gpus.push_back({.renderer = renderer});
  return VK_SUCCESS;
}

VkResult list_gpus(Instance* instance, uint32_t* count, Gpu** out) {
  std::vector<Gpu*> all;
  for (Gpu& gpu : instance->gpus)
    all.push_back(&gpu);
  return answer(all, count, out);
}

void properties(Gpu* gpu, VkPhysicalDeviceProperties* out) {
  const graphics::Renderer& renderer = gpu->renderer;
  *out = {};
  out->apiVersion = VK_API_VERSION_1_2;
  out->vendorID = 0x10de;
  out->deviceID = renderer.is("newer") || renderer.is("different") ? 0x2335 : 0x2330;
  out->deviceType =
      renderer.is_software() ? VK_PHYSICAL_DEVICE_TYPE_CPU : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  out->limits.maxImageDimension2D = renderer.is("different") ? 8192 : 32768;
  renderer.name.copy(out->deviceName, sizeof out->deviceName - 1);
}

void properties2(Gpu* gpu, VkPhysicalDeviceProperties2* out) {
  const graphics::Renderer& renderer = gpu->renderer;
  properties(gpu, &out->properties);
  for (auto* part = static_cast<VkBaseOutStructure*>(out->pNext); part != nullptr;
       part = part->pNext) {
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES && renderer.has_uuid())
      std::ranges::copy(renderer.uuid(),
                        reinterpret_cast<VkPhysicalDeviceIDProperties*>(part)->deviceUUID);
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES &&
        renderer.has_uuid())
      std::ranges::copy(renderer.uuid(),
                        reinterpret_cast<VkPhysicalDeviceVulkan11Properties*>(part)->deviceUUID);
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT &&
        renderer.has_node()) {
      auto* pci = reinterpret_cast<VkPhysicalDevicePCIBusInfoPropertiesEXT*>(part);
      pci->pciDomain = pci->pciDevice = pci->pciFunction = 0;
      pci->pciBus = renderer.bus();
    }
  }
}

void queue_families(Gpu* /*gpu*/, uint32_t* count, VkQueueFamilyProperties* out) {
  answer({{VK_QUEUE_GRAPHICS_BIT, 1, 64, {1, 1, 1}}}, count, out);
}

void memory_properties(Gpu* /*gpu*/, VkPhysicalDeviceMemoryProperties* out) {
  *out = {.memoryTypeCount = 1,
          .memoryTypes = {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}},
          .memoryHeapCount = 1,
          .memoryHeaps = {{1 << 30, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

VkResult create_device(Gpu* gpu, const void* /*info*/, const void* /*allocator*/, Gpu** made) {
  if (gpu->renderer.is("broken"))
    return VK_ERROR_INITIALIZATION_FAILED;
  gpu->renderer.open();
  *made = new Gpu{.renderer = gpu->renderer};
  return VK_SUCCESS;
}

void commitment(Gpu* device, VkDeviceMemory /*memory*/, VkDeviceSize* bus) {
  *bus = device->renderer.is_software() ? 0 : device->renderer.bus();
}

VkResult surface_support(Gpu* /*gpu*/, uint32_t /*family*/, VkSurfaceKHR /*surface*/,
                         VkBool32* supported) {
  *supported = VK_TRUE;
  return VK_SUCCESS;
}

VkResult instance_version(uint32_t* version) {
  *version = VK_API_VERSION_1_2;
  return VK_SUCCESS;
}

template <class Function>
PFN_vkVoidFunction address(Function* function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

PFN_vkVoidFunction find_function(void* /*owner*/, const char* name) {
  const auto nothing = address(+[] {});
  static const std::map<std::string, PFN_vkVoidFunction> functions{
      {"vkCreateInstance", address(create_instance)},
      {"vkDestroyInstance", address(+[](Instance* instance) { delete instance; })},
      {"vkEnumerateInstanceVersion", address(instance_version)},
      {"vkEnumerateInstanceExtensionProperties", address(instance_extensions)},
      {"vkEnumeratePhysicalDevices", address(list_gpus)},
      {"vkEnumerateDeviceExtensionProperties", address(device_extensions)},
      {"vkGetPhysicalDeviceProperties", address(properties)},
      {"vkGetPhysicalDeviceProperties2", address(properties2)},
      {"vkGetPhysicalDeviceProperties2KHR", address(properties2)},
      {"vkGetPhysicalDeviceQueueFamilyProperties", address(queue_families)},
      {"vkGetPhysicalDeviceMemoryProperties", address(memory_properties)},
      {"vkGetPhysicalDeviceSurfaceSupportKHR", address(surface_support)},
      {"vkCreateDevice", address(create_device)},
      {"vkDestroyDevice", address(+[](Gpu* device) { delete device; })},
      {"vkGetDeviceProcAddr", address(find_function)},
      {"vkGetDeviceMemoryCommitment", address(commitment)},
      // The loader refuses a driver that lacks these.
      {"vkGetPhysicalDeviceFeatures", nothing},
      {"vkGetPhysicalDeviceFormatProperties", nothing},
      {"vkGetPhysicalDeviceImageFormatProperties", nothing},
      {"vkGetPhysicalDeviceSparseImageFormatProperties", nothing},
  };
  const auto found = functions.find(name);
  return found != functions.end() ? found->second : nullptr;
}

} // namespace

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  *version = std::min(*version, 5U);
  return VK_SUCCESS;
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  return find_function(instance, name);
}
