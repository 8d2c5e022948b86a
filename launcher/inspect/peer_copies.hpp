// Checks the bytes of direct copies between GPUs, which an IOMMU or ACS can corrupt.
#pragma once

#include <chrono>
#include <string>

namespace gpubind {

// Each is empty, or a cause and then its cure.
struct PeerCopies {
  std::string failure;
  std::string untried; // pairs on which even a test could hang the node
};

// `root` is put in front of /sys.
PeerCopies try_peer_copies(const std::string& root, std::chrono::seconds limit);

} // namespace gpubind
