// A library that keeps Vulkan's functions in global variables of the same names, as volk does.

#define VK_NO_PROTOTYPES

#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

extern "C" {

PFN_vkGetInstanceProcAddr vkGetInstanceProcAddr;
PFN_vkCreateInstance vkCreateInstance;
PFN_vkEnumeratePhysicalDevices vkEnumeratePhysicalDevices;
PFN_vkCreateDevice vkCreateDevice;

#define LOAD(name) name = reinterpret_cast<PFN_##name>(vkGetInstanceProcAddr(instance, #name))

// Makes a logical device on device 0.
int render() {
  vkGetInstanceProcAddr = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  VkInstance instance = nullptr;
  LOAD(vkCreateInstance);
  VkInstanceCreateInfo instance_info{};
  instance_info.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
  vkCreateInstance(&instance_info, nullptr, &instance);
  LOAD(vkEnumeratePhysicalDevices);
  LOAD(vkCreateDevice);
  VkPhysicalDevice first = nullptr;
  uint32_t count = 1;
  vkEnumeratePhysicalDevices(instance, &count, &first);
  VkDeviceCreateInfo device_info{};
  device_info.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO;
  VkDevice device = nullptr;
  return vkCreateDevice(first, &device_info, nullptr, &device);
}
}
