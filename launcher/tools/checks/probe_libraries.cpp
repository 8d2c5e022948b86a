// The probe's steps that reach a GPU through another library, as most programs do: through CUDA's
// runtime, libcudart, or through the stand-in for a physics engine in engine.cpp.

#include "planner/pci.hpp"
#include "tools/checks/probe_steps.hpp"
#include "tools/discovery/library.hpp"

namespace gpubind::probe {
namespace {

std::optional<Library> loaded_runtime;

template <class Value>
void call_runtime(const char* function, Value value) {
  if (const int error = loaded_runtime.value().get<int(Value)>(function)(value))
    fail(function, " gives error ", error);
}

} // namespace

std::string try_runtime(Argument path) {
  if (dlopen(path.c_str(), RTLD_LAZY) == nullptr)
    return "";
  int device = 0;
  return cat(Library(path.c_str(), "").get<int(int*)>("cudaGetDevice")(&device));
}

void load_runtime(Argument path) {
  // A Library keeps only a pointer to its name, and the argument does not outlive this step.
  static const std::string name = path;
  loaded_runtime.emplace(name.c_str(), "install the CUDA toolkit");
}

void runtime_get_device() {
  int device = 0;
  call_runtime("cudaGetDevice", &device);
}

void runtime_set_device(Argument ordinal) {
  call_runtime("cudaSetDevice", parse_number(ordinal).value_or(0));
}

// Freeing a null pointer is the usual way to make the runtime create its context.
void runtime_make_context() {
  call_runtime("cudaFree", nullptr);
}

std::string open_engine(Argument path) {
  std::array<char, 32> text{};
  if (const int error = Library(path.c_str(), "install gpubind again")
                            .get<int(char*, int)>("engine_open")(text.data(), text.size()))
    fail("the library gets error ", error);
  return cat(PciAddress::parse(text.data()).value_or(PciAddress{}));
}

} // namespace gpubind::probe
