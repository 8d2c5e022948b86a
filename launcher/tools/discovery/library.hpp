// Loads a library of the GPU's driver, such as libcuda or NVML. gpubind cannot link those, because
// it must also run on nodes that lack them. A library is never unloaded, since only short-lived
// helper processes load one.
#pragma once

#include "planner/error.hpp"

#include <dlfcn.h>

namespace gpubind {

class Library {
public:
  Library(const char* name, std::string_view cure)
      : name_(name), handle_(dlopen(name, RTLD_LAZY | RTLD_GLOBAL)) {
    if (handle_ == nullptr)
      fail("cannot load ", dlerror(), "; ", cure);
  }

  // Returns null if the library lacks the function.
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(dlsym(handle_, symbol));
  }

  template <class Function>
  Function* get(const char* symbol) const {
    auto* function = find<Function>(symbol);
    if (function == nullptr)
      fail(name_, " has no function ", symbol, "; install a newer version");
    return function;
  }

private:
  std::string name_;
  void* handle_;
};

} // namespace gpubind
