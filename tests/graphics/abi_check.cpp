// Holds the shim's own declarations against Khronos's headers. It is only compiled.

#include "render/egl_api.hpp"
#include "render/vulkan_api.hpp"

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <cstddef>
#include <type_traits>
#include <vulkan/vulkan_core.h>

namespace gpubind::egl {

static_assert(none == EGL_NONE && extensions == EGL_EXTENSIONS);
static_assert(platform_device == EGL_PLATFORM_DEVICE_EXT);
static_assert(platform_surfaceless == EGL_PLATFORM_SURFACELESS_MESA);
static_assert(track_references == EGL_TRACK_REFERENCES_KHR && device_uuid == EGL_DEVICE_UUID_EXT);
static_assert(drm_device_file == EGL_DRM_DEVICE_FILE_EXT);
static_assert(drm_render_node_file == EGL_DRM_RENDER_NODE_FILE_EXT);
static_assert(std::is_same_v<GetDisplay*, PFNEGLGETDISPLAYPROC>);
static_assert(std::is_same_v<GetPlatformDisplay*, PFNEGLGETPLATFORMDISPLAYPROC>);
static_assert(std::is_same_v<GetPlatformDisplayExt*, PFNEGLGETPLATFORMDISPLAYEXTPROC>);
static_assert(std::is_same_v<Initialize*, PFNEGLINITIALIZEPROC>);
static_assert(std::is_same_v<QueryDevices*, PFNEGLQUERYDEVICESEXTPROC>);
static_assert(std::is_same_v<QueryDeviceString*, PFNEGLQUERYDEVICESTRINGEXTPROC>);
static_assert(std::is_same_v<QueryDeviceAttrib*, PFNEGLQUERYDEVICEATTRIBEXTPROC>);
static_assert(std::is_same_v<QueryDeviceBinary*, PFNEGLQUERYDEVICEBINARYEXTPROC>);

} // namespace gpubind::egl

namespace gpubind::vulkan {

constexpr bool same(Type ours, VkStructureType theirs) {
  return static_cast<VkStructureType>(ours) == theirs;
}

static_assert(success == VK_SUCCESS && initialization_failed == VK_ERROR_INITIALIZATION_FAILED);
static_assert(extension_not_present == VK_ERROR_EXTENSION_NOT_PRESENT);
static_assert(version_1_1 == VK_API_VERSION_1_1 && device_type_cpu == VK_PHYSICAL_DEVICE_TYPE_CPU);
static_assert(same(Type::vulkan_1_1_properties,
                   VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES));
static_assert(same(Type::properties_2, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2));
static_assert(same(Type::device_group_create_info,
                   VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO));
static_assert(same(Type::id_properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES));
static_assert(same(Type::pci_properties,
                   VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT));
static_assert(same(Type::drm_properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRM_PROPERTIES_EXT));
static_assert(sizeof(QueueFamily) == sizeof(VkQueueFamilyProperties));
static_assert(sizeof(Surface) == sizeof(VkSurfaceKHR));
static_assert(sizeof(Properties2::limits) == sizeof(VkPhysicalDeviceLimits));

#define SAME_PLACE(ours, field, theirs, their_field)                                               \
  static_assert(sizeof(ours) == sizeof(theirs) &&                                                  \
                offsetof(ours, field) == offsetof(theirs, their_field))

SAME_PLACE(Link, next, VkBaseOutStructure, pNext);
SAME_PLACE(ApplicationInfo, api_version, VkApplicationInfo, apiVersion);
SAME_PLACE(InstanceCreateInfo, application, VkInstanceCreateInfo, pApplicationInfo);
SAME_PLACE(InstanceCreateInfo, extension_count, VkInstanceCreateInfo, enabledExtensionCount);
SAME_PLACE(InstanceCreateInfo, extensions, VkInstanceCreateInfo, ppEnabledExtensionNames);
SAME_PLACE(DeviceCreateInfo, extension_count, VkDeviceCreateInfo, enabledExtensionCount);
SAME_PLACE(DeviceCreateInfo, extensions, VkDeviceCreateInfo, ppEnabledExtensionNames);
SAME_PLACE(Properties2, driver_version, VkPhysicalDeviceProperties2, properties.driverVersion);
SAME_PLACE(Properties2, vendor, VkPhysicalDeviceProperties2, properties.vendorID);
SAME_PLACE(Properties2, model, VkPhysicalDeviceProperties2, properties.deviceID);
SAME_PLACE(Properties2, device_type, VkPhysicalDeviceProperties2, properties.deviceType);
SAME_PLACE(Properties2, limits, VkPhysicalDeviceProperties2, properties.limits);
SAME_PLACE(IdProperties, uuid, VkPhysicalDeviceIDProperties, deviceUUID);
SAME_PLACE(PciProperties, address, VkPhysicalDevicePCIBusInfoPropertiesEXT, pciDomain);
SAME_PLACE(MemoryProperties, types, VkPhysicalDeviceMemoryProperties, memoryTypes);
SAME_PLACE(MemoryProperties, heaps, VkPhysicalDeviceMemoryProperties, memoryHeaps);

} // namespace gpubind::vulkan
