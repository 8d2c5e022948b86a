// Describes the hardware of a node: its cores, NUMA nodes, GPUs and network ports. These are plain
// values, so a test can build a Machine by hand.
#pragma once

#include "planner/vendors.hpp"

namespace gpubind {

constexpr int max_gpus = 1024;

// The N in /dev/nvidiaN. It follows neither the PCI order of the GPUs nor the visible list.
enum class DeviceMinor : int {};

struct Core {
  std::vector<int> cpus; // the kernel's numbers for its hardware threads
  int package = 0;       // the number of its socket
  int cache = 0;         // cores with the same number share an L3 cache
  int node = 0;          // the kernel's number for the nearest NUMA node of ordinary memory
  bool slow = false;     // true if the machine also has cores of a much faster kind

  bool operator==(const Core&) const = default;
};

// A NUMA node that is the ordinary memory of some cores. Nodes of other kinds, such as a GPU's
// memory, get no NumaNode of their own, and are only listed in `hbm` or `other`.
struct NumaNode {
  int id = 0;
  // The distance to each entry of `Machine::nodes`. The list is empty if the firmware gives no
  // distances.
  std::vector<int> distances;
  bool has_memory = true;
  // The nodes of high-bandwidth memory that are next to this node's cores.
  std::vector<int> hbm = {};
  // Any other nodes that are next to those cores, such as CXL memory or a GPU's memory.
  std::vector<int> other = {};

  bool operator==(const NumaNode&) const = default;
};

// What a program sees as one device: a card, an AMD partition, an Intel tile or a MIG instance.
struct Gpu {
  const Vendor* vendor = nullptr;
  PciDevice pci = {};
  // Which part of its card the device is, counted from 0.
  int partition = 0;
  // Sorting by this number gives the order in which the vendor's runtime counts the devices. It is
  // -1 if that order is not known.
  int runtime_order = -1;
  std::string uuid = {};
  // The device's position among all the devices of its vendor, in PCI order.
  int index = 0;
  // The GPU is integrated graphics or is meant for a display, and the machine has compute GPUs too.
  bool auxiliary = false;

  // The fields from here on are read from the running driver, and are never cached.
  std::string card_uuid = {}; // for a MIG instance, the UUID of its card
  std::string device_node = {};
  std::optional<DeviceMinor> minor = {};
  bool usable = true; // false if a cgroup or a container hides the device
  bool mig = false;
  // The driver numbers the cards in an order of its own, and this user may not read that order.
  bool order_hidden = false;

  bool operator==(const Gpu&) const = default;
};

constexpr unsigned ethernet_class = 0x0200;

enum class Fabric { verbs, efa, slingshot };

// One port of an RDMA or Slingshot network adapter.
struct Nic {
  PciDevice pci;
  Fabric fabric = Fabric::verbs;
  std::string name = {};
  // libfabric's name for a Slingshot NIC. The NIC that Linux calls `hsn0` is `cxi0` to libfabric.
  std::string fabric_name = {};
  int port = 1;
  bool up = true;
  bool ethernet = false; // true for a verbs port that runs RoCE or iWARP
  int rate = 0;          // in Gb/s, or 0 if it is not known

  bool operator==(const Nic&) const = default;
};

enum class LinkKind { nvlink, nvswitch, xgmi, xe_link };

constexpr std::string_view words_of(LinkKind /*unused*/) {
  return "NVLink|NVSwitch|xGMI|Xe Link";
}

// A connection between two cards that does not go through PCIe.
struct Link {
  PciAddress first; // the lower of the two addresses
  PciAddress second;
  LinkKind kind = LinkKind::nvlink;
  int bandwidth = 0; // in MB/s; used only to compare one link with another

  bool operator==(const Link&) const = default;
};

// A card that does not have its vendor's compute driver. No job can compute on it, so gpubind does
// not count it as a GPU.
struct DriverlessCard {
  PciAddress address;
  std::string driver; // the driver that holds the card instead, such as vfio-pci, if any

  bool operator==(const DriverlessCard&) const = default;
};

struct Machine {
  std::vector<Core> cores; // in topology order
  std::vector<NumaNode> nodes;
  std::vector<Gpu> gpus;
  std::vector<Nic> nics;
  // The links of a running node are slow to read, so they are missing until `load_links` has run.
  std::vector<Link> links = {};
  // The number of NVIDIA GPUs that work but show no PCI device, as in a sandbox or on a Jetson.
  int unlocated_gpus = 0;
  std::vector<PciDevice> unknown_accelerators = {};
  std::vector<DriverlessCard> driverless = {};
  // A message that says why the file in NCCL_TOPO_FILE could not be used, or else empty.
  std::string nccl_file_problem = {};

  [[nodiscard]] CpuSet cpus() const;
  [[nodiscard]] CpuSet cpus_of_node(int node) const;
  [[nodiscard]] NodeSet nodes_of(const CpuSet& cpus) const;
  // Returns all the CPUs of every socket that holds at least one of `cpus`.
  [[nodiscard]] CpuSet socket_cpus(const CpuSet& cpus) const;
  [[nodiscard]] std::vector<const Gpu*> gpus_of(const Vendor* vendor) const;

  // Returns whether it is known which CPUs are next to the device. That is false if the machine has
  // several sockets or NUMA domains, and the firmware ties the device to none of them.
  [[nodiscard]] bool knows_place_of(const PciDevice& device) const;

  // Finishes a Machine whose devices have been filled in. It sorts the devices by PCI address,
  // numbers the GPUs, and marks the auxiliary ones. A device for which the firmware names no CPUs
  // is taken to be next to every CPU.
  void arrange();

  bool operator==(const Machine&) const = default;
};

// Looks up distances between NUMA nodes. Where the firmware gives none, it estimates them by
// whether the two nodes are on the same socket.
class Distances {
public:
  explicit Distances(const Machine& machine);
  // Returns the distance to node `to` from the nearest of the nodes in `from`. That is 0 if `from`
  // contains `to`.
  [[nodiscard]] int between(const NodeSet& from, int to) const;

private:
  const Machine& machine_;
  // Both tables are indexed by the kernel's number for a node. They hold the node's position in
  // `Machine::nodes`, and its socket.
  std::vector<int> position_;
  std::vector<int> package_;
};

// Returns whether `name` is the UUID or the start of it. Upper and lower case count as the same,
// and `name` may leave out the leading `GPU-` or `MIG-`.
bool names_by_uuid(std::string_view name, std::string_view uuid);

// Returns the kind of fabric that a network adapter would be on, judging by its PCI vendor. Returns
// nothing if the device's PCI class shows that it is not a network adapter.
std::optional<Fabric> fabric_of(const PciDevice& device);

// Returns whether the device is integrated graphics, or a chip that is too small for anything but
// driving a display.
bool is_small_gpu(const PciDevice& device);

// Returns the number of devices that a card shows before its driver partitions it. That is 1 for
// all but Intel's cards with two tiles.
int tiles_of(const PciDevice& device);

// Returns the made-up node that `--topology example` stands for.
Machine example_machine();

} // namespace gpubind
