#include "tools/checks/probe.hpp"

#include "common/move.hpp"
#include "common/peer_proof.hpp"
#include "os/files.hpp"
#include "planner/environment.hpp"
#include "planner/pci.hpp"
#include "tools/checks/driver.hpp"
#include "tools/checks/fork.hpp"
#include "tools/checks/render.hpp"
#include "tools/discovery/library.hpp"

#include <map>
#include <set>
#include <thread>

namespace gpubind::selftest {
namespace {

using Argument = const std::string&;

std::optional<Library> runtime;
std::array<cuda::Context, 2> pair;

void load_once() {
  if (api.init.address == nullptr)
    load_cuda();
}

std::string variable(Argument name) {
  return std::string(Environment(environ).text(name));
}

std::string planned_gpu() {
  const std::string gpus = variable("GPUBIND_PLACED_GPUS");
  return gpus.substr(0, gpus.find(','));
}

std::string addresses_where(const std::function<bool(int)>& holds) {
  load_once();
  std::vector<PciAddress> found;
  for (const cuda::Device device : cuda_devices())
    if (holds(device))
      found.push_back(address_of(device));
  return join(found, ",");
}

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  call(api.primary_state, device, &flags, &active);
  return active != 0;
}

bool is_exclusive(int device) {
  int mode = 0;
  call(api.device_attribute, &mode, cuda::attribute_compute_mode, device);
  return mode != 0;
}

std::string describe() {
  std::array<char, 128> name{};
  int version = 0;
  call(api.device_name, name.data(), static_cast<int>(name.size()), 0);
  call(api.version, &version);
  return cat(name.data(), ", CUDA ", version / 1000, ".", version % 1000 / 10);
}

std::string where() {
  load_once();
  int device = 0;
  call(api.current_device, &device);
  return cat(address_of(device));
}

std::string cpus_of_threads() {
  std::set<std::string> masks;
  for_each_thread(0, [&](pid_t /*id*/, const CpuSet& cpus) { masks.insert(cat(cpus)); });
  return join(masks, " and ");
}

std::string cpus_of_child() {
  const std::vector<std::string> command{read_link("/proc/self/exe"), "--helper", "probe", "cpus"};
  return std::string(
      trim(run_child({command, Environment(environ)}, std::chrono::seconds(60)).output));
}

// The status, and whether there is a pointer, for hooked, unhooked and unknown names.
std::string lookups() {
  load_once();
  if (api.look_up.address == nullptr)
    return "";
  std::string answers;
  for (const char* name : {"cuInit", "cuGetProcAddress", "cuDeviceGet", "cuCtxCreate", "cuMemcpy",
                           "cuMemcpyPeer", "cuMemcpyBatchAsync", "cuLaunchKernel", "cuNoSuchCall"})
    for (const int version : {2000, 4000, 7000, 11030, 12000, 13000})
      for (const uint64_t stream : {0, 2}) {
        void* found = nullptr;
        int status = 0;
        const int error = api.look_up(name, &found, version, stream, &status);
        answers += cat(error, " ", status, found != nullptr ? "+" : "-");
      }
  return to_hex(fingerprint(answers), 16);
}

std::string linked_pair() {
  const std::vector<cuda::Device> devices = cuda_devices();
  for (const cuda::Device first : devices)
    for (const cuda::Device other : devices)
      if (first < other && can_reach(first, other) && !risks_hang(first, other))
        return cat(address_of(first), "+", address_of(other));
  return "";
}

cuda::Context open_ordinal(int ordinal) {
  cuda::Device device = 0;
  call(api.device_at, &device, ordinal);
  return enter(device);
}

cuda::Context open_address(std::string_view address) {
  for (const cuda::Device device : cuda_devices())
    if (cat(address_of(device)) == address)
      return enter(device);
  fail("CUDA does not show GPU ", address);
}

void open_pair(std::string_view addresses) {
  const std::string_view first = take_field(addresses, '+');
  pair[1] = open_address(addresses);
  pair[0] = open_address(first);
}

// The driver has no call that only asks, so the pair is enabled, and disabled again if it was off.
std::string is_direct() {
  const auto past_shim = [](const auto& function) {
    return reinterpret_cast<decltype(function.get())>(find_past_shim(function.name));
  };
  const int error = past_shim(api.enable_peer)(pair[1], 0);
  if (error == 0)
    past_shim(api.disable_peer)(pair[1]);
  return error == 0 ? "off" : error == cuda::peer_already_enabled ? "on" : cat("error ", error);
}

template <class Value>
void call_runtime(const char* function, Value value) {
  if (const int error = runtime.value().get<int(Value)>(function)(value))
    fail(function, " gives error ", error);
}

std::string try_runtime(Argument path) {
  if (dlopen(path.c_str(), RTLD_LAZY) == nullptr)
    return "";
  int device = 0;
  return cat(Library(path.c_str(), "").get<int(int*)>("cudaGetDevice")(&device));
}

std::string open_engine(Argument path) {
  std::array<char, 32> text{};
  if (const int error = Library(path.c_str(), "install gpubind again")
                            .get<int(char*, int)>("engine_open")(text.data(), text.size()))
    fail("the library gets error ", error);
  return cat(PciAddress::parse(text.data()).value_or(PciAddress{}));
}

int number(Argument text) {
  return parse_number(text).value_or(0);
}

// clang-format off
const std::map<std::string_view, std::string (*)(Argument)> questions{
  {"variable", variable},
  {"planned-gpu", [](Argument) { return planned_gpu(); }},
  {"cpus", [](Argument) { return cpus_of_threads(); }},
  {"child", [](Argument) { return cpus_of_child(); }},
  {"has-driver", [](Argument) { return cat(dlopen("libcuda.so.1", RTLD_LAZY) ? "yes" : "no"); }},
  {"try-init", [](Argument) { load_once(); return cat(api.init(0)); }},
  {"describe", [](Argument) { return describe(); }},
  {"gpus", [](Argument) { return addresses_where([](int) { return true; }); }},
  {"exclusive", [](Argument) { return cat(addresses_where(is_exclusive).empty() ? "no" : "yes"); }},
  {"contexts", [](Argument) { return addresses_where(has_context); }},
  {"where", [](Argument) { return where(); }},
  {"kernel", [](Argument) { return cat(run_kernel() ? "right" : "wrong"); }},
  {"lookups", [](Argument) { return lookups(); }},
  {"linked-pair", [](Argument) { return linked_pair(); }},
  {"copy", [](Argument) { return cat(copy_between(pair[0], pair[1]) ? "right" : "wrong"); }},
  {"direct", [](Argument) { return is_direct(); }},
  {"enable", [](Argument) { return cat(api.enable_peer(pair[1], 0U)); }},
  {"disable", [](Argument) { return cat(api.disable_peer(pair[1])); }},
  {"try-runtime", try_runtime},
  {"engine", open_engine},
  {"renderers", list_renderers},
  {"render", render_frame},
};

const std::map<std::string_view, void (*)(Argument)> actions{
  {"road", [](Argument to) { load_cuda(); to == "lookup" ? use_lookups() : void(); }},
  {"init", [](Argument) { load_once(); call(api.init, 0); }},
  {"open", [](Argument ordinal) { open_ordinal(number(ordinal)); }},
  {"open-planned", [](Argument) { open_address(planned_gpu()); }},
  {"pair", [](Argument addresses) { open_pair(addresses); }},
  {"thread", [](Argument) { std::thread(pause).detach(); }},
  {"--multiprocessing-fork", [](Argument) {}}, // by this word the shim knows a worker
  {"runtime", [](Argument path) { runtime.emplace(path.c_str(), "install the CUDA toolkit"); }},
  {"get-device", [](Argument) { int device = 0; call_runtime("cudaGetDevice", &device); }},
  {"set-device", [](Argument ordinal) { call_runtime("cudaSetDevice", number(ordinal)); }},
  {"use-runtime", [](Argument) { call_runtime("cudaFree", nullptr); }},
};
// clang-format on

} // namespace

void run_steps(std::span<char* const> steps) {
  for (std::string_view step : steps) {
    const std::string_view name = take_field(step, ':');
    std::string answer;
    if (questions.contains(name))
      answer = questions.at(name)(std::string(step));
    else if (actions.contains(name))
      actions.at(name)(std::string(step));
    else
      fail("there is no step ", quote(name), "; run `gpubind selftest`");
    print(cat(answer.empty() ? "-" : answer, "\n"));
  }
}

} // namespace gpubind::selftest
