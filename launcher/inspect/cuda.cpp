#include "inspect/cuda.hpp"

#include "os/files.hpp"

#include <cstdlib>
#include <cstring>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

namespace gpubind {
namespace {

struct Explanation {
  int error;
  std::string_view text;
};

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

// libcuda creates device nodes and loads modules where it can: as root, or through the setuid
// nvidia-modprobe.
void give_up_privileges() {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  syscall(SYS_capset, &header, none.data());
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  setenv("GPUBIND_DISABLE", "1", 1);
}

} // namespace

Cuda::Cuda() : library_("libcuda.so.1", "install the NVIDIA driver's libraries") {}

std::string Cuda::path() const {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(library_.get<int()>("cuDriverGetVersion")), &info);
  return real_path(info.dli_fname != nullptr ? info.dli_fname : "");
}

std::vector<int> Cuda::devices() const {
  call("cuInit", 0U);
  int count = 0;
  call("cuDeviceGetCount", &count);
  std::vector<int> handles(count);
  for (int ordinal = 0; ordinal < count; ++ordinal)
    call("cuDeviceGet", &handles[ordinal], ordinal);
  return handles;
}

PciAddress Cuda::address_of(int device) const {
  std::array<char, 32> text{};
  call("cuDeviceGetPCIBusId", text.data(), static_cast<int>(text.size()), device);
  return PciAddress::parse(text.data()).value_or(PciAddress{});
}

bool Cuda::can_reach(int device, int peer) const {
  int can = 0;
  call("cuDeviceCanAccessPeer", &can, device, peer);
  return can != 0;
}

Cuda::Context Cuda::enter(int device) const {
  Context context = nullptr;
  call("cuDevicePrimaryCtxRetain", &context, device);
  call("cuCtxSetCurrent", context);
  return context;
}

Cuda::Pointer Cuda::allocate(size_t bytes) const {
  Pointer pointer = 0;
  call("cuMemAlloc_v2", &pointer, bytes);
  return pointer;
}

std::string Cuda::explain(int error) {
  const auto* known = std::ranges::find(explanations, error, &Explanation::error);
  return cat("error ", error, ": ",
             (known != explanations.end() ? *known : explanations.back()).text);
}

ChildResult run_probe(const std::function<void(const Cuda&, const Send&)>& work,
                      std::chrono::seconds limit) {
  ChildResult result = run_in_child(
      [&](const Send& send) {
        give_up_privileges();
        work(Cuda(), send);
      },
      limit);
  if (result.end == ChildResult::End::timed_out)
    result.error = cat("the driver hangs: no answer in ", limit.count(),
                       " s; look for Xid lines in dmesg and reboot the node");
  if (result.end == ChildResult::End::crashed)
    result.error =
        cat("the driver crashes", result.signal > 0 ? cat(" (", strsignal(result.signal), ")") : "",
            "; reinstall it, and look for Xid lines in dmesg");
  return result;
}

} // namespace gpubind
