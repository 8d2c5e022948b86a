#include "base/iommu.hpp"

#include "base/chars.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace gpubind {

bool has_translating_iommu(std::string_view root, std::string_view pci) {
  std::array<char, 512> buffer{};
  Writer path(buffer);
  path << root << "/sys/bus/pci/devices/" << pci << "/iommu_group";
  if (access(path.c_str(), F_OK) != 0)
    return false;
  const int file = open((path << "/type").c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return true;
  const ssize_t size = read(file, buffer.data(), buffer.size());
  close(file);
  return size <= 0 || trim({buffer.data(), static_cast<size_t>(size)}) != "identity";
}

} // namespace gpubind
