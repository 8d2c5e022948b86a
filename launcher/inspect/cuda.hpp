// The CUDA driver, for probes. Only `doctor` and `bandwidth` use it, and only in a child.
#pragma once

#include "os/child.hpp"
#include "os/library.hpp"
#include "planner/pci.hpp"

namespace gpubind {

class Cuda {
public:
  using Context = void*;
  using Pointer = unsigned long long;

  Cuda();

  // The arguments must have the function's exact types. An error is thrown with its explanation.
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    if (const int error = attempt(function, arguments...))
      fail(function, " gives ", explain(error));
  }

  template <class... Arguments>
  int attempt(const char* function, Arguments... arguments) const {
    return library_.get<int(Arguments...)>(function)(arguments...);
  }

  // The file that was loaded, with links resolved.
  [[nodiscard]] std::string path() const;

  // Initialises the driver.
  [[nodiscard]] std::vector<int> devices() const;
  [[nodiscard]] PciAddress address_of(int device) const;
  [[nodiscard]] bool can_reach(int device, int peer) const;
  Context enter(int device) const; // NOLINT(modernize-use-nodiscard): it also makes it current
  [[nodiscard]] Pointer allocate(size_t bytes) const;

  // `error 803: likely cause; cure`
  static std::string explain(int error);

private:
  Library library_;
};

// Runs `work` in a child that cannot change the node. A crash or a hang is put into `error`.
ChildResult run_probe(const std::function<void(const Cuda&, const Send&)>& work,
                      std::chrono::seconds limit);

} // namespace gpubind
