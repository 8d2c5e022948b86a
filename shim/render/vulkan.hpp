// What the Vulkan hooks do. Each takes the real function first.
#pragma once

#include "render/vulkan_api.hpp"

namespace gpubind::vulkan {

Result create_instance(CreateInstance* real, const InstanceCreateInfo* info, const void* allocator,
                       Instance* instance);
void destroy_instance(DestroyInstance* real, Instance instance, const void* allocator);
Result create_device(CreateDevice* real, PhysicalDevice taken, const DeviceCreateInfo* info,
                     const void* allocator, void** device);

// The device to put the program's question about `device` to.
PhysicalDevice device_to_query(PhysicalDevice device, bool tells_devices_apart);

// The same before a question about a surface, which shows that the program has a window.
PhysicalDevice device_to_query_for_surface(PhysicalDevice device);

bool asks_identity(const Properties2* question);

// From now on the program gets the devices that it names, unless they lie outside --gpus or
// the job's lease.
void leave_choice_to_program();

} // namespace gpubind::vulkan
