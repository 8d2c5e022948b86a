#include "cuda/devices.hpp"

#include "cuda/driver.hpp"
#include "cuda/peers.hpp"
#include "follow/follow.hpp"
#include "gpu/choice.hpp"
#include "process/state.hpp"

#include <pthread.h>
#include <unistd.h>

namespace gpubind {
namespace {

using driver::api;

constexpr int unknown = -1;
constexpr int max_devices = 1024;

std::atomic<bool> started;
std::atomic<bool> rewritten; // the program changed the visible list before cuInit
std::atomic<bool> drifted;   // it is on another GPU than planned
std::atomic<int> seen_count{unknown};
std::atomic<int> seen_home{unknown};
std::atomic<int> first_choice{unknown}; // the first ordinal given to cudaSetDevice
std::atomic<int> devices_used;
std::array<std::atomic<bool>, max_devices> used;

// Initial-exec, because the other models allocate through the loader.
__attribute__((tls_model("initial-exec"))) thread_local bool thread_has_chosen = false;

// The record of a rank that has a CUDA device, or null.
const Record* rank_record() {
  const Record* record = known_record();
  return record != nullptr && record->visible_count > 0 ? record : nullptr;
}

bool list_was_rewritten(const Record& record) {
  return visible_fingerprint(Variables(environ)) != record.visible;
}

int visible_count(const Record& record) {
  if (const int count = seen_count.load(std::memory_order_relaxed); count != unknown)
    return count;
  if (!list_was_rewritten(record))
    return record.visible_count;
  const auto list = Variables(environ).get("CUDA_VISIBLE_DEVICES");
  return list ? static_cast<int>(std::ranges::count(*list, ',')) + 1 : max_devices;
}

// The ordinal of the rank's GPU under the view `all`; 0 if there is nothing to redirect.
int home_ordinal() {
  const Record* record = rank_record();
  if (record == nullptr || record->view != View::all)
    return 0;
  const int seen = seen_home.load(std::memory_order_relaxed);
  return seen != unknown ? seen : record->home;
}

cuda::Device device_at(int ordinal) {
  cuda::Device device = 0;
  return api.device_at(&device, ordinal) == cuda::success ? device : 0;
}

void drift(const Record& record, std::string_view pci) {
  if (drifted.exchange(true))
    return;
  seen_home = 0;
  say(record.strict ? "error" : "warning", "this process is on GPU ", pci, ", not on the planned ",
      record.gpus, record.strict ? "" : ", so its cores follow",
      rewritten ? "; stop the program from setting CUDA_VISIBLE_DEVICES"
                : "; export CUDA_DEVICE_ORDER=PCI_BUS_ID");
  if (record.strict)
    _exit(exit_failure);
}

// Asks the driver what it shows, since scripts rewrite the visible list.
void check_view(const Record& record) {
  int count = 0;
  if (api.device_count(&count) != cuda::success || count < 1)
    return;
  rewritten = list_was_rewritten(record);
  seen_count = count;
  seen_home = rewritten || record.home >= count ? 0 : record.home;
  const driver::BusId expected(device_at(seen_home));
  // Partitions share an address, and a GPU that the launcher did not see proves nothing.
  if (record.gpus.empty() || has_field(record.gpus, expected.text()) ||
      (!rewritten && !cpus_near(record, expected.text())))
    return;
  for (int ordinal = 0; ordinal < count; ++ordinal)
    if (has_field(record.gpus, driver::BusId(device_at(ordinal)).text())) {
      seen_home = ordinal;
      explain("the rank's GPU is now device ", ordinal);
      return;
    }
  drift(record, expected.text());
  if (count == 1)
    follow_gpu(record, expected.text());
}

void after_fork() {
  leave_domain_after_fork();
  forget_peers_after_fork();
}

void note_use(cuda::Device device) {
  if (device < 0 || device >= max_devices || used[device].exchange(true))
    return;
  const bool first = devices_used++ == 0;
  const Record& record = current_record();
  const driver::BusId pci(device);
  explain("first context on device ", device, " (", pci.text(), ")");
  if (first && rewritten && !record.gpus.empty() && !has_field(record.gpus, pci.text()))
    drift(record, pci.text());
  if (record.follow || drifted)
    follow_gpu(record, pci.text());
}

} // namespace

void before_init() {
  if (started || is_disabled())
    return;
  explain("cuInit with CUDA_VISIBLE_DEVICES=",
          Variables(environ).get("CUDA_VISIBLE_DEVICES").value_or("(unset)"));
  before_gpu_runtime();
}

cuda::Result after_init(cuda::Result result) {
  if (result != cuda::success || is_disabled() || started)
    return result;
  // Threads that race here all do the work, so that none goes on before it is done.
  driver::resolve();
  if (const Record* record = rank_record())
    check_view(*record);
  if (!started.exchange(true))
    pthread_atfork(nullptr, nullptr, after_fork);
  return result;
}

int fold_ordinal(int ordinal) {
  const Record* record = rank_record();
  // The bound keeps a program that counts devices until one fails from counting for ever.
  if (record == nullptr || ordinal <= 0 || ordinal >= record->fold_below)
    return ordinal;
  return fold_onto(ordinal, visible_count(*record));
}

int fold_runtime_ordinal(int ordinal) {
  thread_has_chosen = true;
  const Record* record = rank_record();
  if (record == nullptr || record->view != View::own_first || ordinal < 0)
    return fold_ordinal(ordinal);
  // A program that begins with its rank means its own GPU. One that begins elsewhere is going
  // through the devices, and must reach each of them.
  int first = unknown;
  if (first_choice.compare_exchange_strong(first, ordinal))
    first = ordinal;
  if (ordinal == 0 || ordinal != record->rank || first != ordinal ||
      (!started ? list_was_rewritten(*record) : rewritten.load()))
    return fold_ordinal(ordinal);
  explain("cudaSetDevice(", ordinal, ") means the rank's own GPU, device 0");
  return 0;
}

cuda::Device steer(cuda::Device device) {
  const int home = home_ordinal();
  if (home == 0 || device != device_at(0))
    return device;
  static constinit std::atomic<bool> told;
  if (!told.exchange(true))
    explain("steering a library from device 0 to device ", home);
  return device_at(home);
}

bool has_default_device() {
  const Record* record = rank_record();
  return record != nullptr && record->view == View::all;
}

void supply_default_context() {
  if (thread_has_chosen || !started)
    return;
  thread_has_chosen = true;
  const int home = home_ordinal();
  cuda::Context context = nullptr;
  if (home == 0 || api.current(&context) != cuda::success || context != nullptr)
    return;
  const cuda::Device device = device_at(home);
  // A program that has chosen other devices has a mapping of its own, and wants no context here.
  if ((devices_used > 0 && device < max_devices && !used[device]) ||
      api.retain_primary(&context, device) != cuda::success)
    return;
  api.set_current(context);
  explain("this thread has chosen no device, so it gets device ", home);
  note_use(device);
}

cuda::Result after_context(cuda::Result result, cuda::Device device) {
  thread_has_chosen = true;
  if (result == cuda::success && started)
    note_use(device);
  return result;
}

bool uses_several_devices() {
  return devices_used.load(std::memory_order_relaxed) > 1;
}

} // namespace gpubind
