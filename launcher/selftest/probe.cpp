#include "selftest/probe.hpp"

#include "common/kernel.hpp"
#include "os/files.hpp"
#include "planner/environment.hpp"
#include "planner/pci.hpp"
#include "selftest/driver.hpp"
#include "selftest/program.hpp"
#include "selftest/render.hpp"

#include <map>
#include <set>
#include <thread>

namespace gpubind::selftest {
namespace {

using Argument = const std::string&;

Driver& driver() {
  static Driver instance;
  return instance;
}

std::optional<Library> runtime;
std::array<Driver::Handle, 2> pair;

std::string variable(Argument name) {
  return std::string(Environment(environ).text(name));
}

std::string planned_gpu() {
  const std::string gpus = variable("GPUBIND_PLACED_GPUS");
  return gpus.substr(0, gpus.find(','));
}

std::string addresses_where(const std::function<bool(int)>& holds) {
  Words found;
  for (int device = 0; device < driver().count(); ++device)
    if (holds(device))
      found.push_back(driver().address_of(device));
  return join(found, ",");
}

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  driver().call("cuDevicePrimaryCtxGetState", device, &flags, &active);
  return active != 0;
}

bool is_exclusive(int device) {
  constexpr int compute_mode_attribute = 20;
  int mode = 0;
  driver().call("cuDeviceGetAttribute", &mode, compute_mode_attribute, device);
  return mode != 0;
}

std::string describe() {
  std::array<char, 128> name{};
  int version = 0;
  driver().call("cuDeviceGetName", name.data(), static_cast<int>(name.size()), 0);
  driver().call("cuDriverGetVersion", &version);
  return cat(name.data(), ", CUDA ", version / 1000, ".", version % 1000 / 10);
}

std::string where() {
  int device = 0;
  driver().call("cuCtxGetDevice", &device);
  return driver().address_of(device);
}

std::string cpus_of_threads() {
  std::set<std::string> masks;
  for (const std::string& thread : list_directory("/proc/self/task"))
    if (const CpuSet cpus = get_affinity(parse_number(thread).value_or(0)); !cpus.empty())
      masks.insert(cat(cpus));
  return join(masks, " and ");
}

std::string cpus_of_child() {
  const Words command{read_link("/proc/self/exe"), "probe", "cpus"};
  return join(run_program(command, Environment(environ), std::chrono::seconds(60)).lines, "");
}

// The status, and whether there is a pointer, for hooked, unhooked and unknown names.
std::string lookups() {
  if (!driver().has("cuGetProcAddress_v2"))
    return "";
  std::string answers;
  for (const char* name : {"cuInit", "cuGetProcAddress", "cuDeviceGet", "cuCtxCreate", "cuMemcpy",
                           "cuMemcpyPeer", "cuMemcpyBatchAsync", "cuLaunchKernel", "cuNoSuchCall"})
    for (const int version : {2000, 4000, 7000, 11030, 12000, 13000})
      for (const uint64_t stream : {0, 2}) {
        void* found = nullptr;
        int status = 0;
        const int error =
            driver().attempt("cuGetProcAddress_v2", name, &found, version, stream, &status);
        answers += cat(error, " ", status, found != nullptr ? "+" : "-");
      }
  return to_hex(fingerprint(answers), 16);
}

// The shim leaves a pair alone if its copies cross PCIe behind a translating IOMMU. Of the two
// kinds of link, only NVLink has native atomics.
bool is_safe_pair(int first, int second) {
  constexpr int native_atomics_attribute = 3;
  int can = 0;
  int atomics = 0;
  driver().attempt("cuDeviceCanAccessPeer", &can, first, second);
  driver().attempt("cuDeviceGetP2PAttribute", &atomics, native_atomics_attribute, first, second);
  const auto is_translated = [](int device) {
    return has_translating_iommu(variable("GPUBIND_SYSROOT"), driver().address_of(device));
  };
  return can != 0 && (atomics != 0 || (!is_translated(first) && !is_translated(second)));
}

std::string linked_pair() {
  for (int first = 0; first < driver().count(); ++first)
    for (int second = first + 1; second < driver().count(); ++second)
      if (is_safe_pair(first, second))
        return cat(driver().address_of(first), "+", driver().address_of(second));
  return "";
}

void open_pair(std::string_view addresses) {
  const std::string_view first = take_field(addresses, '+');
  pair[1] = driver().open(driver().ordinal_of(addresses));
  pair[0] = driver().open(driver().ordinal_of(first));
}

// The driver has no call that only asks, so the pair is enabled, and disabled again if it was off.
std::string is_direct() {
  constexpr int already_enabled = 704;
  Driver real = driver();
  real.road = Driver::Road::past_shim;
  const int error = real.attempt("cuCtxEnablePeerAccess", pair[1], 0U);
  if (error == 0)
    real.call("cuCtxDisablePeerAccess", pair[1]);
  return error == 0 ? "off" : error == already_enabled ? "on" : cat("error ", error);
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
  {"try-init", [](Argument) { return cat(driver().attempt("cuInit", 0U)); }},
  {"describe", [](Argument) { return describe(); }},
  {"gpus", [](Argument) { return addresses_where([](int) { return true; }); }},
  {"exclusive", [](Argument) { return cat(addresses_where(is_exclusive).empty() ? "no" : "yes"); }},
  {"contexts", [](Argument) { return addresses_where(has_context); }},
  {"where", [](Argument) { return where(); }},
  {"kernel", [](Argument) { return cat(driver().run_kernel() ? "right" : "wrong"); }},
  {"lookups", [](Argument) { return lookups(); }},
  {"linked-pair", [](Argument) { return linked_pair(); }},
  {"copy", [](Argument) { return cat(driver().copy(pair[0], pair[1]) ? "right" : "wrong"); }},
  {"direct", [](Argument) { return is_direct(); }},
  {"enable", [](Argument) { return cat(driver().attempt("cuCtxEnablePeerAccess", pair[1], 0U)); }},
  {"disable", [](Argument) { return cat(driver().attempt("cuCtxDisablePeerAccess", pair[1])); }},
  {"try-runtime", try_runtime},
  {"engine", open_engine},
  {"renderers", list_renderers},
  {"render", render_frame},
};

const std::map<std::string_view, void (*)(Argument)> actions{
  {"road", [](Argument to) { driver().road = to == "lookup" ? Driver::Road::lookup : Driver::Road::dlsym; }},
  {"init", [](Argument) { driver().call("cuInit", 0U); }},
  {"open", [](Argument ordinal) { driver().open(number(ordinal)); }},
  {"open-planned", [](Argument) { driver().open(driver().ordinal_of(planned_gpu())); }},
  {"pair", [](Argument addresses) { open_pair(addresses); }},
  {"thread", [](Argument) { std::thread(pause).detach(); }},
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
