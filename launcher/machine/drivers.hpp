// What each vendor's kernel driver tells without being initialised: identities, partitions, and
// which GPUs a cgroup or a container hides. Where a driver is absent, the PCI data stand.
#pragma once

#include "machine/vendors.hpp"

namespace gpubind {

void probe_nvidia(Machine& machine, const Vendor& vendor, const std::string& root);
void probe_amd(Machine& machine, const Vendor& vendor, const std::string& root);
void probe_cambricon(Machine& machine, const Vendor& vendor, const std::string& root);
void probe_render_nodes(Machine& machine, const Vendor& vendor, const std::string& root);

} // namespace gpubind
