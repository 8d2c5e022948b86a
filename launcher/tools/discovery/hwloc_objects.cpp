#include "tools/discovery/hwloc_objects.hpp"

#include "planner/error.hpp"

#include <map>

namespace gpubind {
namespace {

std::string_view text_of(const char* text) {
  return text != nullptr ? text : "";
}

std::string_view info_of(hwloc_obj_t object, std::string_view name) {
  return text_of(hwloc_obj_get_info_by_name(object, std::string(name).c_str()));
}

int checked_index(long index, int limit, std::string_view what) {
  if (index < 0 || index >= limit)
    fail("the machine has ", what, " number ", index, ", past the limit of ", limit - 1,
         "; check the topology");
  return static_cast<int>(index);
}

// Returns the first NUMA node that is attached to the object, which is its ordinary memory. Any
// further nodes there are HBM, CXL or a GPU's memory.
hwloc_obj_t ordinary_memory(hwloc_obj_t object) {
  if (object->type == HWLOC_OBJ_NUMANODE)
    return text_of(object->subtype) == "GPUMemory" ? nullptr : object;
  for (hwloc_obj_t child = object->memory_first_child; child != nullptr;
       child = child->next_sibling)
    if (hwloc_obj_t node = ordinary_memory(child))
      return node;
  return nullptr;
}

// Returns the first ordinary memory anywhere below the object. Cores that have no memory of their
// own are given that of their nearest neighbours in the tree.
hwloc_obj_t any_memory_below(hwloc_obj_t object) {
  hwloc_obj_t node = ordinary_memory(object);
  for (hwloc_obj_t child = object->first_child; node == nullptr && child != nullptr;
       child = child->next_sibling)
    node = any_memory_below(child);
  return node;
}

hwloc_obj_t memory_of(hwloc_obj_t core) {
  for (const auto search : {ordinary_memory, any_memory_below})
    for (hwloc_obj_t above = core; above != nullptr; above = above->parent)
      if (hwloc_obj_t node = search(above))
        return node;
  fail("the machine has no memory; check the topology");
}

std::string bridge_name(hwloc_obj_t bridge) {
  const auto& below = bridge->attr->bridge.downstream.pci;
  return cat(to_hex(below.domain, 4), ":", to_hex(below.secondary_bus, 2));
}

class TreeReader {
public:
  explicit TreeReader(hwloc_topology_t topology) : topology_(topology) {}

  Machine read() {
    visit(hwloc_get_root_obj(topology_));
    with_cores_ = machine_.nodes_of(in_cores_);
    for (const int node : with_cores_)
      machine_.nodes.push_back(describe(memory_.at(node)));
    hwloc_distances_s* distances = nullptr;
    unsigned count = 1;
    hwloc_distances_get_by_type(topology_, HWLOC_OBJ_NUMANODE, &count, &distances,
                                HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
    if (distances != nullptr) {
      read_distances(*distances);
      hwloc_distances_release(topology_, distances);
    }
    forget_shared_uuids();
    machine_.arrange();
    return std::move(machine_);
  }

private:
  static CpuSet cpus_of(hwloc_obj_t object) { return cpus_in(object->cpuset); }

  [[nodiscard]] int ancestor_index(hwloc_obj_t object, hwloc_obj_type_t type) const {
    hwloc_obj_t ancestor = hwloc_get_ancestor_obj_by_type(topology_, type, object);
    return ancestor != nullptr ? static_cast<int>(ancestor->logical_index) : 0;
  }

  // Describes a node of ordinary memory, with the other memory that its CPUs have. Linux labels HBM
  // on few machines, so a node also counts as HBM if it has half as much bandwidth again.
  [[nodiscard]] NumaNode describe(hwloc_obj_t ordinary) const {
    const auto size_of = [](const auto& entry) {
      return entry.second->attr->numanode.local_memory;
    };
    // A file that was written by hand may give no sizes at all.
    NumaNode node{static_cast<int>(ordinary->os_index),
                  {},
                  ordinary->attr->numanode.local_memory > 0 ||
                      std::ranges::none_of(memory_, size_of)};
    const uint64_t usual = bandwidth_of(topology_, ordinary);
    for (const auto& [id, extra] : memory_) {
      if (with_cores_.has(id) || !cpus_of(extra).meets(cpus_of(ordinary)))
        continue;
      const std::string_view subtype = text_of(extra->subtype);
      const bool is_hbm =
          subtype == "HBM" || subtype == "MCDRAM" ||
          (subtype != "GPUMemory" && usual > 0 && 2 * bandwidth_of(topology_, extra) > 3 * usual);
      (is_hbm ? node.hbm : node.other).push_back(id);
    }
    return node;
  }

  void visit(hwloc_obj_t object) {
    if (object->type == HWLOC_OBJ_NUMANODE && object->os_index < NodeSet::capacity)
      memory_[static_cast<int>(object->os_index)] = object;
    if (object->type == HWLOC_OBJ_CORE ||
        (object->type == HWLOC_OBJ_PU && !cpus_of(object).meets(in_cores_)))
      add_core(object);
    if (object->type == HWLOC_OBJ_PCI_DEVICE)
      add_device(object);
    for (hwloc_obj_t first :
         {object->memory_first_child, object->first_child, object->io_first_child})
      for (hwloc_obj_t child = first; child != nullptr; child = child->next_sibling)
        visit(child);
  }

  void add_core(hwloc_obj_t object) {
    const CpuSet cpus = cpus_of(object);
    if (cpus.empty())
      return;
    in_cores_ |= cpus;
    machine_.cores.push_back(
        {{cpus.begin(), cpus.end()},
         ancestor_index(object, HWLOC_OBJ_PACKAGE),
         ancestor_index(object, HWLOC_OBJ_L3CACHE),
         checked_index(memory_of(object)->os_index, NodeSet::capacity, "NUMA node")});
  }

  void add_device(hwloc_obj_t object) {
    const auto& pci = object->attr->pcidev;
    PciDevice device{{pci.domain, pci.bus, pci.dev, pci.func},
                     pci.vendor_id,
                     pci.device_id,
                     pci.class_id,
                     {},
                     {}};
    hwloc_obj_t above = object->parent;
    for (; above->cpuset == nullptr; above = above->parent)
      if (above->type == HWLOC_OBJ_BRIDGE)
        device.bridges = cat(bridge_name(above), "/", device.bridges);
    device.near = cpus_of(above);
    if (const Vendor* vendor = gpu_vendor(device))
      add_gpus(object, device, *vendor);
    else if (is_unknown_accelerator(device))
      machine_.unknown_accelerators.push_back(device);
    else if (const auto fabric = fabric_of(device))
      for (hwloc_obj_t os = object->io_first_child; os != nullptr; os = os->next_sibling)
        add_nic(os, {device, *fabric, std::string(text_of(os->name))});
  }

  // hwloc's plugin for a vendor adds one OS device for each partition of a card, such as `rsmi3`.
  // The number in that name is the one that the vendor's runtime gives the partition.
  void add_gpus(hwloc_obj_t object, const PciDevice& device, const Vendor& vendor) {
    int partitions = 0;
    for (hwloc_obj_t os = object->io_first_child; os != nullptr; os = os->next_sibling) {
      const auto number = number_after(text_of(os->name), vendor.hwloc_prefix);
      if (!number)
        continue;
      std::string uuid(info_of(os, vendor.hwloc_uuid));
      // AMD's SMI prints a UUID as a bare number, and ROCm wants `GPU-` and 16 digits.
      if (!uuid.empty() && !uuid.starts_with("GPU-"))
        uuid = cat("GPU-", to_hex(parse_number<uint64_t>(uuid, 16).value_or(0), 16));
      const int order = vendor.pci_order_variable.empty() ? *number : -1;
      machine_.gpus.push_back({&vendor, device, partitions++, order, uuid});
    }
    for (int tile = 0; partitions == 0 && tile < tiles_of(device); ++tile)
      machine_.gpus.push_back({&vendor, device, tile});
  }

  void add_nic(hwloc_obj_t os, Nic nic) {
    constexpr int max_ports = 8;
    constexpr std::string_view port_active = "4";
    if (nic.fabric == Fabric::slingshot) {
      if (nic.name.starts_with("cxi"))
        return;
      nic.fabric_name = "cxi" + nic.name.substr(nic.name.find_last_not_of("0123456789") + 1);
      machine_.nics.push_back(nic);
      return;
    }
    nic.ethernet = nic.fabric == Fabric::verbs && nic.pci.class_id == ethernet_class;
    const size_t before = machine_.nics.size();
    for (int port = 1; port <= max_ports; ++port)
      if (const auto state = info_of(os, cat("Port", port, "State")); !state.empty()) {
        // An active InfiniBand port has a LID other than 0, even if its adapter calls itself an
        // Ethernet card.
        const std::string_view lid = info_of(os, cat("Port", port, "LID"));
        const bool up = state == port_active;
        machine_.nics.push_back(
            {nic.pci, nic.fabric, nic.name, "", port, up,
             up && !lid.empty() && nic.fabric == Fabric::verbs ? lid == "0x0" : nic.ethernet});
      }
    if (machine_.nics.size() == before && os->type == HWLOC_OBJ_OS_DEVICE &&
        os->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS)
      machine_.nics.push_back(nic);
  }

  void read_distances(const hwloc_distances_s& distances) {
    std::map<int, size_t> position;
    for (size_t i = 0; i < distances.nbobjs; ++i)
      if (distances.objs[i] != nullptr)
        position[static_cast<int>(distances.objs[i]->os_index)] = i;
    if (!std::ranges::all_of(machine_.nodes,
                             [&](const NumaNode& node) { return position.contains(node.id); }))
      return;
    for (NumaNode& from : machine_.nodes)
      for (const NumaNode& to : machine_.nodes)
        from.distances.push_back(static_cast<int>(std::min<uint64_t>(
            distances.values[position[from.id] * distances.nbobjs + position[to.id]], 0xffff)));
  }

  // Files that sites publish often have every UUID replaced by zeros. A UUID that several GPUs
  // share names none of them, so it is dropped.
  void forget_shared_uuids() {
    std::map<std::string, int> uses;
    for (const Gpu& gpu : machine_.gpus)
      ++uses[gpu.uuid];
    for (Gpu& gpu : machine_.gpus)
      if (uses[gpu.uuid] > 1)
        gpu.uuid.clear();
  }

  hwloc_topology_t topology_;
  std::map<int, hwloc_obj_t> memory_; // every NUMA node, by OS index
  Machine machine_;
  CpuSet in_cores_;
  NodeSet with_cores_;
};

} // namespace

Machine read_objects(hwloc_topology_t topology) {
  return TreeReader(topology).read();
}

CpuSet cpus_in(hwloc_const_cpuset_t cpuset) {
  CpuSet cpus;
  for (int cpu = hwloc_bitmap_first(cpuset); cpu >= 0; cpu = hwloc_bitmap_next(cpuset, cpu))
    cpus.add(checked_index(cpu, CpuSet::capacity, "CPU"));
  return cpus;
}

std::string_view processor_model(hwloc_topology_t topology) {
  for (hwloc_obj_t object = hwloc_get_root_obj(topology); object != nullptr;
       object = object->first_child)
    if (const std::string_view model = info_of(object, "CPUModel"); !model.empty())
      return model;
  return {};
}

} // namespace gpubind
