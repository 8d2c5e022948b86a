// A node's hardware as plain values.
#pragma once

#include "planner/vendors.hpp"

namespace gpubind {

constexpr int max_gpus = 1024;

// The N of /dev/nvidiaN, which follows neither PCI order nor the visible list.
enum class DeviceMinor : int {};

struct Core {
  std::vector<int> cpus; // its hardware threads, by OS index
  int package = 0;
  int cache = 0;     // cores with the same number share an L3
  int node = 0;      // the OS index of its nearest ordinary memory
  bool slow = false; // the machine has cores of a much faster kind

  bool operator==(const Core&) const = default;
};

// Only nodes that are some core's ordinary memory; a GPU's memory is never among them.
struct NumaNode {
  int id = 0;
  std::vector<int> distances; // to each of `Machine::nodes`; empty if the firmware gives none
  bool has_memory = true;
  std::vector<int> hbm = {};   // nodes of high-bandwidth memory next to its cores
  std::vector<int> other = {}; // any other nodes next to them: CXL, or a GPU's memory

  bool operator==(const NumaNode&) const = default;
};

// What a program sees as one device: a card, an AMD partition, an Intel tile or a MIG instance.
struct Gpu {
  const Vendor* vendor = nullptr;
  PciDevice pci = {};
  int partition = 0;
  int runtime_order = -1; // its place in the runtime's own count, where that is known
  std::string uuid = {};
  int index = 0;          // among the vendor's devices, in PCI order
  bool auxiliary = false; // integrated or for a display, on a machine that has compute GPUs too

  // From the running driver; never cached.
  std::string card_uuid = {}; // of the card, for a MIG instance
  std::string device_node = {};
  std::optional<DeviceMinor> minor = {};
  bool usable = true; // false: a cgroup or a container hides it
  bool mig = false;
  bool order_hidden = false; // the driver has an order of its own, and this user may not read it

  bool operator==(const Gpu&) const = default;
};

constexpr unsigned ethernet_class = 0x0200;

enum class Fabric { verbs, efa, slingshot };

struct Nic {
  PciDevice pci;
  Fabric fabric = Fabric::verbs;
  std::string name = {};
  std::string fabric_name = {}; // a Slingshot NIC is `hsn0` to Linux and `cxi0` to libfabric
  int port = 1;
  bool up = true;
  bool ethernet = false; // a verbs port that runs RoCE or iWARP
  int rate = 0;          // in Gb/s; 0: not known

  bool operator==(const Nic&) const = default;
};

enum class LinkKind { nvlink, nvswitch, xgmi, xe_link };

constexpr std::string_view words_of(LinkKind /*unused*/) {
  return "NVLink|NVSwitch|xGMI|Xe Link";
}

// A path between two cards that avoids PCIe.
struct Link {
  PciAddress first; // the lower address
  PciAddress second;
  LinkKind kind = LinkKind::nvlink;
  int bandwidth = 0; // in MB/s; it serves only to compare links

  bool operator==(const Link&) const = default;
};

// A card that no job can compute on, and that therefore counts as no GPU.
struct DriverlessCard {
  PciAddress address;
  std::string driver; // that has it instead, if any

  bool operator==(const DriverlessCard&) const = default;
};

struct Machine {
  std::vector<Core> cores; // in topology order
  std::vector<NumaNode> nodes;
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;
  std::vector<Link> links = {}; // of this node, only once `load_links` has run
  int unlocated_gpus =
      0; // NVIDIA GPUs that work but show no PCI device: a sandbox's, or a Jetson's
  std::vector<PciDevice> unknown_accelerators = {};
  std::vector<DriverlessCard> driverless = {};
  std::string nccl_file_problem = {}; // why the file that NCCL_TOPO_FILE names was of no use

  [[nodiscard]] CpuSet cpus() const;
  [[nodiscard]] CpuSet cpus_of_node(int node) const;
  [[nodiscard]] NodeSet nodes_of(const CpuSet& cpus) const;
  // Those of every socket that has one of `cpus`.
  [[nodiscard]] CpuSet socket_cpus(const CpuSet& cpus) const;
  [[nodiscard]] std::vector<const Gpu*> gpus_of(const Vendor* vendor) const;

  // False if the machine has several sockets or NUMA domains, and the device is tied to none.
  [[nodiscard]] bool knows_place_of(const PciDevice& device) const;

  // Sorts and numbers the devices. One with no locality is taken to be near every CPU.
  void arrange();

  bool operator==(const Machine&) const = default;
};

// Distances between NUMA nodes: the firmware's, or else by package.
class Distances {
public:
  explicit Distances(const Machine& machine);
  [[nodiscard]] int between(const NodeSet& from, int to) const;

private:
  const Machine& machine_;
  std::vector<int> position_; // in `Machine::nodes`, by OS index
  std::vector<int> package_;
};

// Whether `name` is the GPU's UUID or the start of it, in any case, with or without `GPU-`.
bool names_by_uuid(std::string_view name, std::string_view uuid);

// The fabric of a network adapter, or nothing if its PCI identity rules out every one.
std::optional<Fabric> fabric_of(const PciDevice& device);

// Whether the model is integrated graphics, or a chip too small for anything but a display.
bool is_small_gpu(const PciDevice& device);

// The number of devices that a card shows before its driver partitions it.
int tiles_of(const PciDevice& device);

// The node behind `--topology example`.
Machine example_machine();

} // namespace gpubind
