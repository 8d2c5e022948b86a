// The checks that call NVIDIA's libraries.

#include "machine/nvml.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "tools/checks/cuda.hpp"
#include "tools/checks/doctor.hpp"

#include <dlfcn.h>
#include <numeric>

namespace gpubind {
namespace {

enum class ComputeMode { shared = 0, prohibited = 2, exclusive = 3 };

struct CudaDevice {
  PciAddress address;
  ComputeMode mode;
  std::string peers; // a character for each device: `1` if this one can reach it
};

struct Overview {
  std::string library;
  std::vector<CudaDevice> devices;
  std::string error;
};

void send_overview(const Send& send) {
  Dl_info library{};
  dladdr(api.version.address, &library);
  send(real_path(library.dli_fname != nullptr ? library.dli_fname : "") + "\n");
  const std::vector<int> devices = cuda_devices();
  for (const int device : devices) {
    int mode = 0;
    call(api.device_attribute, &mode, cuda::attribute_compute_mode, device);
    const auto reach = [&](int peer) {
      return peer == device ? '-' : can_reach(device, peer) ? '1' : '0';
    };
    send(cat(address_of(device), " ", mode, " ", join(devices, "", reach), "\n"));
  }
}

Overview read_overview(std::chrono::seconds limit) {
  const ForkResult result = run_probe(send_overview, limit);
  std::string_view lines = result.output;
  Overview overview{std::string(take_field(lines, '\n')), {}, result.error};
  for (std::string_view line : split(lines, '\n'))
    overview.devices.push_back({PciAddress::parse(take_field(line, ' ')).value_or(PciAddress{}),
                                ComputeMode{parse_number(take_field(line, ' ')).value_or(0)},
                                std::string(line)});
  return overview;
}

// From a line such as `NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun Jul 27`.
std::string module_version(const std::string& root) {
  const std::string text = read_attribute(root + "/proc/driver/nvidia/version");
  for (const std::string_view word : split(value_after(text, "NVRM version:"), ' '))
    if (contains(word, ".") && is_digit(word[0]))
      return std::string(word);
  return "";
}

Check check_driver(const std::string& module, const Overview& overview) {
  if (!module.empty())
    return {"driver", Health::ok, cat("kernel module ", module, " is loaded")};
  if (overview.error.empty()) // as on a Jetson, and under WSL and gVisor
    return {"driver", Health::ok, "it answers, though /proc does not show it"};
  return {"driver", Health::fail, "the nvidia kernel module is not loaded; run `modprobe nvidia`"};
}

Check check_versions(const std::string& module, const Overview& overview) {
  constexpr std::string_view prefix = "libcuda.so.";
  const std::string_view name = base_name(overview.library);
  const std::string_view library = name.starts_with(prefix) ? name.substr(prefix.size()) : "";
  if (module.empty() || !contains(library, "."))
    return {"versions", Health::skip, "the module or libcuda does not show its version"};
  if (library == module)
    return {"versions", Health::ok, cat("libcuda and the module are both ", module)};
  // A forward-compatibility libcuda is meant to differ, and shows it by starting.
  return {"versions", overview.error.empty() ? Health::warn : Health::fail,
          cat("libcuda is ", library, " but the module is ", module,
              "; unless this is cuda-compat on purpose, reboot or reload the module")};
}

Check check_start(const Job& job, const Overview& overview) {
  if (!overview.error.empty())
    return {"cuda", Health::fail, overview.error};
  const auto missing = std::ranges::find_if(job.gpus.allowed, [&](const GrantedGpu& granted) {
    return granted.gpu != nullptr && !granted.gpu->mig &&
           std::ranges::count(overview.devices, granted.gpu->pci.address, &CudaDevice::address) ==
               0;
  });
  if (missing != job.gpus.allowed.end())
    return {"cuda", Health::fail,
            cat("CUDA does not see ", missing->gpu->pci.address,
                ", so the GPUs after it have other indexes than gpubind counts on; it may have "
                "fallen off the bus, so look for Xid lines in dmesg")};
  return {"cuda", Health::ok, cat("it starts and sees ", count_of(overview.devices.size(), "GPU"))};
}

void copy_and_compare(size_t ordinal) {
  std::vector<uint32_t> sent(size_t{64} * 1024);
  std::iota(sent.begin(), sent.end(), 1);
  enter(cuda_devices().at(ordinal));
  if (download(upload(sent), sent.size()) != sent)
    fail("a copy came back with wrong bytes; drain the node and test the GPU's memory");
}

Check check_context(size_t ordinal, const CudaDevice& device, bool in_use,
                    std::chrono::seconds limit) {
  if (device.mode == ComputeMode::exclusive && in_use)
    return {"context", Health::skip, cat(device.address, " is exclusive and in use")};
  const ForkResult result = run_probe([&](const Send&) { copy_and_compare(ordinal); }, limit);
  if (!result.error.empty())
    return {"context", Health::fail, cat(device.address, ": ", result.error)};
  return {"context", Health::ok, cat(device.address, " takes a context and a copy")};
}

Check check_modes(const std::vector<CudaDevice>& devices) {
  std::vector<std::string> special;
  for (const CudaDevice& device : devices)
    if (device.mode != ComputeMode::shared)
      special.push_back(cat(device.address, device.mode == ComputeMode::prohibited
                                                ? " is prohibited"
                                                : " is exclusive"));
  if (special.empty())
    return {"compute-mode", Health::ok, "every GPU takes several processes"};
  const bool prohibited =
      std::ranges::count(devices, ComputeMode::prohibited, &CudaDevice::mode) > 0;
  return {"compute-mode", prohibited ? Health::fail : Health::warn,
          cat(join(special, ", "),
              ", so ranks cannot share it; run `nvidia-smi -c DEFAULT` or use MPS")};
}

Check check_users(const std::vector<CudaDevice>& devices, const GpuUsers& found, const Job& job) {
  if (!found.problem.empty())
    return {"other-users", Health::skip, found.problem};
  // A prologue runs as root on behalf of the job's user.
  const uid_t user = parse_number<uid_t>(job.environment.text("SLURM_JOB_UID")).value_or(getuid());
  std::vector<std::string> strangers;
  for (const GpuUser& process : found.users)
    if (owner_of(process.pid) != user &&
        std::ranges::count(devices, process.gpu, &CudaDevice::address) > 0)
      strangers.push_back(cat("process ", process.pid, " on ", process.gpu));
  if (strangers.empty())
    return {"other-users", Health::ok, "no other user has a process on these GPUs"};
  return {"other-users", Health::warn,
          cat("another user has ", join(strangers, ", "), "; have it ended, or use --gpus free")};
}

Check check_peers(const std::vector<CudaDevice>& devices, bool usable, std::chrono::seconds limit) {
  if (devices.size() < 2)
    return {"peers", Health::skip, "there is only one GPU"};
  const std::string matrix = join(devices, " ", &CudaDevice::peers);
  if (const auto fault = usable ? check_peer_copies(limit * devices.size()) : std::nullopt)
    return *fault;
  // Sockets often part the GPUs into islands. A GPU with no peer at all is the odd case.
  if (std::ranges::all_of(devices, [](const CudaDevice& d) { return contains(d.peers, "1"); }))
    return {"peers", Health::ok,
            cat("every GPU reaches a peer (", matrix, "), ",
                usable ? "and direct copies give the right bytes" : "but no copy was tried")};
  return {"peers", Health::warn,
          cat("a GPU reaches no peer (", matrix, "), so its copies go through the host; check ",
              "NVLink, and PCIe ACS in the firmware")};
}

} // namespace

std::vector<Check> check_cuda(const Machine& machine, const Job& job, const std::string& root,
                              std::chrono::seconds limit) {
  const Overview overview = read_overview(limit);
  const std::string module = module_version(root);
  std::vector<Check> checks{check_driver(module, overview), check_versions(module, overview),
                            check_start(job, overview)};
  if (!overview.error.empty())
    return checks;
  const GpuUsers found = nvml_users(machine, limit);
  bool usable = true;
  for (size_t ordinal = 0; ordinal < overview.devices.size(); ++ordinal) {
    const CudaDevice& device = overview.devices[ordinal];
    const bool in_use = std::ranges::count(found.users, device.address, &GpuUser::gpu) > 0;
    checks.push_back(check_context(ordinal, device, in_use, limit));
    usable = usable && checks.back().health == Health::ok;
  }
  checks.insert(checks.end(),
                {check_modes(overview.devices), check_users(overview.devices, found, job),
                 check_peers(overview.devices, usable, limit)});
  return checks;
}

} // namespace gpubind
