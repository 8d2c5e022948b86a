// The CUDA driver, for checks and measurements. It is loaded only in a child.
#pragma once

#include "common/cuda_driver.hpp"
#include "planner/error.hpp"
#include "planner/pci.hpp"
#include "tools/checks/fork.hpp"

namespace gpubind {

using driver::api;

// Fills in `api`, or fails.
void load_cuda();

// `error 803: likely cause; cure`
std::string explain_cuda_error(cuda::Result error);

template <class Function, class... Arguments>
void call(const Function& function, Arguments... arguments) {
  if (const cuda::Result error = function(arguments...))
    fail(function.name.load(), " gives ", explain_cuda_error(error));
}

// Initialises the driver.
std::vector<cuda::Device> cuda_devices();
PciAddress address_of(cuda::Device device);
bool can_reach(cuda::Device device, cuda::Device peer);

// Makes the device's primary context current.
cuda::Context enter(cuda::Device device);

// Copies into new memory of the current context, and back.
cuda::Pointer upload(const std::vector<uint32_t>& words);
std::vector<uint32_t> download(cuda::Pointer buffer, size_t words);

// Runs `work` in a child that cannot change the node. A crash or a hang is put into `error`.
ForkResult run_probe(const std::function<void(const Send&)>& work, std::chrono::seconds limit);

} // namespace gpubind
