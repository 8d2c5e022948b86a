#include "tools/checks/probe_cuda.hpp"

#include "os/files.hpp"
#include "tools/discovery/library.hpp"

#include <numeric>

namespace gpubind::probe {
namespace {

struct Explanation {
  int error;
  std::string_view text;
};

// The last row is for all the errors that have no row of their own.
constexpr std::array<Explanation, 12> explanations{{
    {2, "the GPU is out of memory; end the processes that hold it"},
    {34, "this libcuda is the toolkit's stub; take its `stubs` directory out of LD_LIBRARY_PATH"},
    {46, "the GPU is busy or in prohibited mode; see its compute mode and processes in nvidia-smi"},
    {100, "CUDA sees no device; load the driver, and check CUDA_VISIBLE_DEVICES and that the job "
          "or container was given a GPU"},
    {101, "a device ordinal is invalid; correct CUDA_VISIBLE_DEVICES, whose indexes count from 0 "
          "within the job and may not repeat"},
    {214, "the GPU has an uncorrectable memory error; drain the node and reset the GPU"},
    {700, "the GPU hit an illegal address, which in a plain copy means a hardware or IOMMU fault; "
          "look for Xid lines in dmesg and reset the GPU"},
    {802, "the system is not ready; start nvidia-fabricmanager, in the driver's version"},
    {803, "libcuda and the kernel module differ in version; reboot or reload the module, and keep "
          "other copies of libcuda out of LD_LIBRARY_PATH"},
    {804, "this GPU does not support the forward-compatibility libcuda; remove cuda-compat from "
          "LD_LIBRARY_PATH"},
    {999,
     "the driver is in a bad state, or nvidia_uvm is not loaded; run `nvidia-modprobe -u -c0`, "
     "and failing that look for Xid lines in dmesg and reboot"},
    {0, "the driver reports a fault; look for Xid lines in dmesg"},
}};

} // namespace

void load_cuda() {
  static const Library library("libcuda.so.1", "install the NVIDIA driver's libraries");
  if (api.init.address == nullptr)
    driver::resolve([](const char* symbol) { return library.find<void>(symbol); });
}

std::string explain_cuda_error(cuda::Result error) {
  const auto* known = std::ranges::find(explanations, error, &Explanation::error);
  return cat("error ", error, ": ",
             (known != explanations.end() ? *known : explanations.back()).text);
}

std::vector<cuda::Device> cuda_devices() {
  load_cuda();
  call(api.init, 0);
  int count = 0;
  call(api.device_count, &count);
  std::vector<cuda::Device> devices(count);
  for (int ordinal = 0; ordinal < count; ++ordinal)
    call(api.device_at, &devices[ordinal], ordinal);
  return devices;
}

cuda::Device device_numbered(std::string_view ordinal) {
  cuda::Device device = 0;
  call(api.device_at, &device, parse_number(ordinal).value_or(0));
  return device;
}

cuda::Device device_with_address(std::string_view address) {
  for (const cuda::Device device : cuda_devices())
    if (cat(address_of(device)) == address)
      return device;
  fail("CUDA does not show GPU ", address);
}

PciAddress address_of(cuda::Device device) {
  return PciAddress::parse(driver::BusId(device).text()).value_or(PciAddress{});
}

bool can_reach(cuda::Device device, cuda::Device peer) {
  int can = 0;
  call(api.can_access_peer, &can, device, peer);
  return can != 0;
}

cuda::Context open_context(cuda::Device device) {
  cuda::Context context = nullptr;
  call(api.retain_primary, &context, device);
  call(api.set_current, context);
  return context;
}

std::vector<uint32_t> counting_from(uint32_t first) {
  std::vector<uint32_t> words(mebibyte / sizeof(uint32_t));
  std::iota(words.begin(), words.end(), first);
  return words;
}

cuda::Pointer upload(const std::vector<uint32_t>& words) {
  cuda::Pointer buffer = 0;
  call(api.allocate, &buffer, std::span(words).size_bytes());
  call(api.upload_now, buffer, words.data(), std::span(words).size_bytes());
  call(api.synchronize);
  return buffer;
}

std::string compare_buffer(cuda::Pointer buffer, const std::vector<uint32_t>& wanted) {
  std::vector<uint32_t> found(wanted.size());
  call(api.synchronize);
  call(api.download_now, found.data(), buffer, std::span(found).size_bytes());
  return found == wanted ? "right" : "wrong";
}

} // namespace gpubind::probe
