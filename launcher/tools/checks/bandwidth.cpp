#include "tools/checks/bandwidth.hpp"

#include "common/kernel.hpp"
#include "os/files.hpp"
#include "tools/checks/cuda.hpp"

#include <cstring>

namespace gpubind {
namespace {

constexpr size_t buffer_size = 64 * mebibyte;

std::string one_decimal(double value) {
  const long tenths = nearest_whole(value * 10);
  return cat(tenths / 10, ".", tenths % 10);
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

cuda::Pointer allocate_buffer() {
  cuda::Pointer buffer = 0;
  call(api.allocate, &buffer, buffer_size);
  return buffer;
}

// The median of several copies, in GB/s.
std::string speed_of(const std::function<void()>& copy) {
  std::array<double, 7> seconds{};
  for (double& one : seconds)
    one = seconds_of([&] {
      copy();
      call(api.synchronize);
    });
  std::ranges::sort(seconds);
  return one_decimal(buffer_size / seconds[seconds.size() / 2] / 1e9);
}

Measurements measure(const std::function<void(const Send&)>& work, std::chrono::seconds limit) {
  const ForkResult result = run_probe(work, limit);
  if (!result.error.empty())
    fail(result.error);
  Measurements rows;
  for (const std::string_view line : split(result.output, '\n')) {
    const auto cells = split(line, '\t');
    rows.emplace_back(cells.begin(), cells.end());
  }
  return rows;
}

void send_host_copies(const Send& send, const Machine& machine, int node) {
  void* host = nullptr;
  for (const int device : cuda_devices()) {
    enter(device);
    if (constexpr unsigned portable = 1; host == nullptr) {
      call(api.allocate_host, &host, buffer_size, portable);
      std::memset(host, 1, buffer_size);
    }
    const cuda::Pointer buffer = allocate_buffer();
    const PciAddress address = address_of(device);
    const bool near = std::ranges::any_of(machine.gpus, [&](const Gpu& gpu) {
      return gpu.pci.address == address && machine.nodes_of(gpu.pci.near).has(node);
    });
    send(cat(address, "\t", node, "\t", near ? "near" : "far", "\t",
             speed_of([&] { call(api.upload_now, buffer, host, buffer_size); }), "\t",
             speed_of([&] { call(api.download_now, host, buffer, buffer_size); }), "\n"));
    call(api.free, buffer);
  }
}

void send_peer_access(const Send& send) {
  const std::vector<int> devices = cuda_devices();
  if (devices.size() < 2 || !can_reach(devices[0], devices[1]))
    return;
  std::vector<cuda::Context> contexts;
  std::vector<cuda::Pointer> buffers;
  for (const int device : devices) {
    contexts.push_back(enter(device));
    buffers.push_back(allocate_buffer());
  }
  const auto copy = [&] {
    call(api.copy_peer_now, buffers[1], contexts[1], buffers[0], contexts[0], buffer_size);
  };
  const auto enable_among = [&](size_t count) {
    for (cuda::Context from : std::span(contexts).first(count)) {
      call(api.set_current, from);
      for (cuda::Context to : std::span(contexts).first(count))
        api.enable_peer(to,
                        0U); // refused for itself and for pairs with no link
    }
    call(api.set_current, contexts[0]);
  };
  call(api.set_current, contexts[0]);
  send(cat("GPU 0 to 1, staged\t", speed_of(copy), " GB/s\n"));
  const double one_pair = seconds_of([&] { enable_among(2); });
  send(cat("GPU 0 to 1, direct\t", speed_of(copy), " GB/s\n"));
  const double the_rest = seconds_of([&] { enable_among(contexts.size()); });
  send(cat("enabling one pair\t", one_decimal(one_pair * 1e3), " ms\nenabling all pairs\t",
           one_decimal((one_pair + the_rest) * 1e3), " ms\n"));
}

} // namespace

Measurements measure_host_copies(const Machine& machine, const Job& job,
                                 std::chrono::seconds limit) {
  Measurements all;
  const NodeSet nodes = machine.nodes_of(job.cpus);
  for (const int node : nodes& job.memory.nodes.value_or(nodes)) {
    const Measurements rows = measure(
        [&](const Send& send) {
          // Where a container refuses the policy, first touch from these CPUs has the same effect.
          set_affinity(machine.cpus_of_node(node) & job.cpus);
          set_memory_policy(MemoryMode::bind, {node});
          send_host_copies(send, machine, node);
        },
        limit);
    all.insert(all.end(), rows.begin(), rows.end());
  }
  std::ranges::stable_sort(all, {}, [](const auto& row) { return row[0]; });
  return all;
}

Measurements measure_peer_access(std::chrono::seconds limit) {
  return measure(send_peer_access, limit);
}

} // namespace gpubind
