// Loads the CUDA driver in the probe, and holds the calls that several steps need.
#pragma once

#include "common/cuda_driver.hpp"
#include "planner/error.hpp"
#include "planner/pci.hpp"

namespace gpubind::probe {

using driver::api;

// Loads libcuda and fills in `api` through dlsym, unless that has been done already.
void load_cuda();

// Returns a text of the form `error 803: likely cause; cure`.
std::string explain_cuda_error(cuda::Result error);

// Calls a function of `api`, and throws an Error that explains the result if it is not success.
template <class Function, class... Arguments>
void call(const Function& function, Arguments... arguments) {
  if (const cuda::Result error = function(arguments...))
    fail(function.name.load(), " gives ", explain_cuda_error(error));
}

// Loads and initialises the driver if need be, and returns all the devices that it shows.
std::vector<cuda::Device> cuda_devices();

// Returns the device whose number is written in `ordinal`. The number goes to the driver unchecked,
// because the shim may turn one that is out of range into a valid one.
cuda::Device device_numbered(std::string_view ordinal);

cuda::Device device_with_address(std::string_view address);
PciAddress address_of(cuda::Device device);
bool can_reach(cuda::Device device, cuda::Device peer);

// Makes the device's primary context the current one, and returns it.
cuda::Context open_context(cuda::Device device);

// Returns 1 MiB of test data: the numbers from `first` upwards.
std::vector<uint32_t> counting_from(uint32_t first);

// Allocates memory in the current context, and copies the words into it.
cuda::Pointer upload(const std::vector<uint32_t>& words);

// Returns the answer `right` if the GPU's buffer holds these words, and `wrong` if it does not.
std::string compare_buffer(cuda::Pointer buffer, const std::vector<uint32_t>& wanted);

} // namespace gpubind::probe
