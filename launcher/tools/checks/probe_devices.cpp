// The probe's steps that start the CUDA driver, list its devices, and open one of them.

#include "os/files.hpp"
#include "tools/checks/probe_cuda.hpp"
#include "tools/checks/probe_steps.hpp"

#include <dlfcn.h>

namespace gpubind::probe {

std::string has_libcuda() {
  return dlopen("libcuda.so.1", RTLD_LAZY) != nullptr ? "yes" : "no";
}

std::string libcuda_file() {
  load_cuda();
  Dl_info library{};
  dladdr(api.version.address, &library);
  return real_path(library.dli_fname != nullptr ? library.dli_fname : "");
}

void initialise() {
  load_cuda();
  call(api.init, 0);
}

std::string try_initialise() {
  load_cuda();
  return cat(api.init(0));
}

std::string describe_driver() {
  std::array<char, 128> name{};
  int version = 0; // 12040 stands for CUDA 12.4
  call(api.device_name, name.data(), static_cast<int>(name.size()), 0);
  call(api.version, &version);
  return cat(name.data(), ", CUDA ", version / 1000, ".", version % 1000 / 10);
}

std::string list_gpus() {
  return join(cuda_devices(), ",", [](cuda::Device device) {
    int mode = 0;
    call(api.device_attribute, &mode, cuda::attribute_compute_mode, device);
    return cat(address_of(device), " ", mode);
  });
}

std::string list_contexts() {
  std::vector<PciAddress> found;
  for (const cuda::Device device : cuda_devices()) {
    unsigned flags = 0;
    int active = 0;
    call(api.primary_state, device, &flags, &active);
    if (active != 0)
      found.push_back(address_of(device));
  }
  return join(found, ",");
}

void open_device(Argument ordinal) {
  open_context(device_numbered(ordinal));
}

void open_planned_gpu() {
  open_context(device_with_address(planned_gpu()));
}

std::string current_gpu() {
  load_cuda();
  cuda::Device device = 0;
  call(api.current_device, &device);
  return cat(address_of(device));
}

} // namespace gpubind::probe
