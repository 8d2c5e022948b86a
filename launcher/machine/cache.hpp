// Keeps this machine's cores and PCI devices between launches. It holds hardware only: nothing
// that a job, a cgroup or a driver's settings can change. Any doubt about a file is a miss.
#pragma once

#include "planner/machine.hpp"

namespace gpubind {

class HardwareCache {
public:
  // `root` is put in front of the paths that identify the hardware.
  HardwareCache(const std::string& directory, const std::string& root);

  // The cached machine, or else what `discover` finds, which is then stored.
  [[nodiscard]] Machine get(const std::function<Machine()>& discover) const;

private:
  [[nodiscard]] std::optional<Machine> load() const;

  // Does nothing if the hardware has changed since construction, or if writing fails.
  void store(const Machine& machine) const;

  [[nodiscard]] std::string header(std::string_view body) const;

  std::string root_;
  std::string path_;
  std::optional<uint64_t> key_;
};

} // namespace gpubind
