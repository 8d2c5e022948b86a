// The bodies of the Vulkan hooks. When a program creates a logical device on a physical device
// whose number is only a guess, the shim creates it on the process's own GPU instead. rule.hpp says
// when that happens.
#pragma once

#include "render/vulkan_api.hpp"

namespace gpubind::vulkan {

// These carry out vkCreateInstance, vkDestroyInstance and vkCreateDevice. `real` is the function
// that the call would have reached without the shim.
Result create_instance(CreateInstance* real, const InstanceCreateInfo* info, const void* allocator,
                       Instance* instance);
void destroy_instance(DestroyInstance* real, Instance instance, const void* allocator);
Result create_device(CreateDevice* real, PhysicalDevice taken, const DeviceCreateInfo* info,
                     const void* allocator, void** device);

// Call this when the program queries `device`. It returns the device that should answer, which is
// the replacement if the shim has moved `device`. If the program asks an unmoved device a question
// that `tells_devices_apart`, it is taken to choose its device itself.
PhysicalDevice device_to_query(PhysicalDevice device, bool tells_devices_apart);

// Does the same for a query about a surface. Such a query to an unmoved device shows that the
// program has a window, so the shim moves none of its devices from then on.
PhysicalDevice device_to_query_for_surface(PhysicalDevice device);

// Returns whether the query asks for the device's UUID, PCI address or DRM node.
bool asks_identity(const Properties2* question);

// Notes that the program chooses its device itself. From then on it gets the devices that it names,
// unless they lie outside --gpus or the job's lease.
void leave_choice_to_program();

} // namespace gpubind::vulkan
