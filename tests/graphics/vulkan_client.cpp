// A Vulkan program: `vulkan_client ROAD STEP...` prints one word for each step.
//
// ROAD is how it finds its functions: `linked` (in the build that links the loader), `dlsym`, or
// `lookup`, which asks vkGetInstanceProcAddr for all. A step that makes a logical device prints
// where the stand-in driver says that it is.

#include "steps.hpp"

#include <array>
#include <dlfcn.h>
#include <vector>
#include <vulkan/vulkan_core.h>

namespace {

std::string road;
VkInstance instance;

#ifdef LINKED
#define EXPORTED(name) (name)
#else
void* from_library(const char* name) {
  static void* library = dlopen("libvulkan.so.1", RTLD_NOW);
  return dlsym(library, name);
}
#define EXPORTED(name) reinterpret_cast<PFN_##name>(from_library(#name))
#endif
#define LOOKED_UP(name)                                                                            \
  reinterpret_cast<PFN_##name>(EXPORTED(vkGetInstanceProcAddr)(instance, #name))
#define CORE(name) (road == "lookup" ? LOOKED_UP(name) : EXPORTED(name))

template <class T>
T structure(VkStructureType type, void* next = nullptr) {
  T made{};
  made.sType = type;
  made.pNext = next;
  return made;
}

// Replaces the instance by one for Vulkan 1.`minor`. With a negative number it names no version.
VkResult start(long minor, const std::vector<const char*>& extensions = {}) {
  if (instance != nullptr)
    CORE(vkDestroyInstance)(instance, nullptr);
  instance = nullptr;
  auto application = structure<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.apiVersion = VK_MAKE_API_VERSION(0, 1, minor, 0);
  auto info = structure<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = minor >= 0 ? &application : nullptr;
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  return CORE(vkCreateInstance)(&info, nullptr, &instance);
}

std::vector<VkPhysicalDevice> devices() {
  if (instance == nullptr)
    start(2,
          {VK_KHR_SURFACE_EXTENSION_NAME, VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME});
  uint32_t count = 64;
  std::vector<VkPhysicalDevice> found(count);
  if (CORE(vkEnumeratePhysicalDevices)(instance, &count, found.data()) != VK_SUCCESS)
    count = 0;
  found.resize(count);
  return found;
}

std::string render(VkPhysicalDevice gpu, const char* extension = nullptr, void* next = nullptr) {
  const float priority = 1;
  auto queue = structure<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  auto info = structure<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, next);
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = extension != nullptr ? 1 : 0;
  info.ppEnabledExtensionNames = &extension;
  VkDevice device = nullptr;
  if (CORE(vkCreateDevice)(gpu, &info, nullptr, &device) != VK_SUCCESS)
    return "failed";
  VkPhysicalDeviceProperties properties{};
  CORE(vkGetPhysicalDeviceProperties)(gpu, &properties);
  std::string place = properties.deviceName;
  if (VkDeviceSize bus = 0; place.starts_with("0000:")) {
    CORE(vkGetDeviceMemoryCommitment)(device, VK_NULL_HANDLE, &bus);
    std::array<char, 16> text{};
    std::snprintf(text.data(), text.size(), "0000:%02x:00.0", static_cast<unsigned char>(bus));
    place = text.data();
  }
  CORE(vkDestroyDevice)(device, nullptr);
  return place;
}

// The last byte of the device's UUID, by one of three questions, or its PCI bus.
long identity(const std::string& kind, VkPhysicalDevice gpu) {
  auto id =
      structure<VkPhysicalDeviceIDProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
  auto core = structure<VkPhysicalDeviceVulkan11Properties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
  auto pci = structure<VkPhysicalDevicePCIBusInfoPropertiesEXT>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT);
  auto subgroups = structure<VkPhysicalDeviceSubgroupProperties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  if (kind == "bus")
    subgroups.pNext = &pci;
  else if (kind == "uuid-1.2")
    subgroups.pNext = &core;
  else if (kind != "abilities")
    subgroups.pNext = &id;
  auto all = structure<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                                    &subgroups);
  (kind == "uuid-1.0" ? LOOKED_UP(vkGetPhysicalDeviceProperties2KHR)
                      : CORE(vkGetPhysicalDeviceProperties2))(gpu, &all);
  return id.deviceUUID[15] + core.deviceUUID[15] + pci.pciBus;
}

std::string take(const std::string& step, long number) {
  if (step == "instance")
    return std::to_string(start(number));
  if (step == "bad-instance")
    return std::to_string(start(number, {"VK_NO_such_extension"}));
  if (step == "surface")
    start(2, {VK_KHR_SURFACE_EXTENSION_NAME, VK_EXT_HEADLESS_SURFACE_EXTENSION_NAME});
  const std::vector<VkPhysicalDevice> all = devices();
  if (step == "count")
    return std::to_string(all.size());
  if (step == "device")
    return render(all.at(number));
  if (step == "swapchain")
    return render(all.at(number), VK_KHR_SWAPCHAIN_EXTENSION_NAME);
  if (step == "surface") {
    const auto info = structure<VkHeadlessSurfaceCreateInfoEXT>(
        VK_STRUCTURE_TYPE_HEADLESS_SURFACE_CREATE_INFO_EXT);
    VkSurfaceKHR surface{};
    LOOKED_UP(vkCreateHeadlessSurfaceEXT)(instance, &info, nullptr, &surface);
    VkBool32 supported = VK_FALSE;
    CORE(vkGetPhysicalDeviceSurfaceSupportKHR)(all.at(number), 0, surface, &supported);
    CORE(vkDestroySurfaceKHR)(instance, surface, nullptr);
    return render(all.at(number), VK_KHR_SWAPCHAIN_EXTENSION_NAME);
  }
  if (step == "group") {
    auto group =
        structure<VkDeviceGroupDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
    group.physicalDeviceCount = 1;
    group.pPhysicalDevices = &all.at(number);
    return render(all.at(number), nullptr, &group);
  }
  if (step.ends_with("-of"))
    return std::to_string(identity(step.substr(0, step.size() - 3), all.at(number)));
  for (VkPhysicalDevice gpu : all)
    if (identity(step, gpu) == number)
      return render(gpu);
  return "no-match";
}

} // namespace

int main(int argc, char** argv) {
  road = argv[1];
  take_steps(argc, argv, take);
  if (instance != nullptr)
    CORE(vkDestroyInstance)(instance, nullptr);
}
