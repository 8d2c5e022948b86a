// A shared library that is loaded only when it is needed. It is never unloaded: each user runs in
// a short-lived child.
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

  // Null if the library lacks the function.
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
  const char* name_;
  void* handle_;
};

} // namespace gpubind
