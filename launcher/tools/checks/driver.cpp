#include "tools/checks/driver.hpp"

#include <dlfcn.h>
#include <numeric>

namespace gpubind::selftest {
namespace {

constexpr unsigned word_count = 256 * 1024;
constexpr size_t byte_count = word_count * sizeof(uint32_t);

// data[i] = data[i] * 3 + i. The driver compiles PTX for whatever GPU there is.
constexpr const char* kernel_text = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry gpubind_selftest(.param .u64 data, .param .u32 size) {
  .reg .pred %outside;
  .reg .u32 %block, %width, %thread, %i, %n, %word;
  .reg .u64 %at;
  ld.param.u64 %at, [data];
  ld.param.u32 %n, [size];
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %i, %block, %width, %thread;
  setp.ge.u32 %outside, %i, %n;
  @%outside bra done;
  mad.wide.u32 %at, %i, 4, %at;
  ld.u32 %word, [%at];
  mad.lo.u32 %word, %word, 3, %i;
  st.u32 [%at], %word;
done:
  ret;
}
)";

std::vector<uint32_t> counting_from(uint32_t first) {
  std::vector<uint32_t> words(word_count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

} // namespace

// The shim replaces dlsym, but not dlvsym.
void* find_past_shim(const char* function) {
  void* loader = dlopen("libdl.so.2", RTLD_LAZY);
  for (const char* version : {"GLIBC_2.2.5", "GLIBC_2.17"})
    if (void* found = loader != nullptr ? dlvsym(loader, "dlsym", version) : nullptr)
      return reinterpret_cast<decltype(&dlsym)>(found)(dlopen("libcuda.so.1", RTLD_LAZY), function);
  fail("cannot find libc's dlsym; run the selftest on glibc");
}

void use_lookups() {
  if (api.look_up.address == nullptr)
    return;
  static const auto look_up = api.look_up.get();
  driver::resolve([](const char* symbol) {
    // A lookup names no version of a function: the version of CUDA picks it.
    constexpr int cuda_12 = 12000;
    void* found = nullptr;
    look_up(replace_all(symbol, "_v2", "").c_str(), &found, cuda_12, 0, nullptr);
    return found;
  });
}

bool run_kernel() {
  constexpr unsigned width = 256;
  std::vector<uint32_t> words = counting_from(7);
  cuda::Pointer buffer = upload(words);
  unsigned size = word_count;
  std::array<void*, 2> parameters{&buffer, &size};
  void* code = nullptr;
  void* kernel = nullptr;
  call(api.load_module, &code, kernel_text);
  call(api.find_kernel, &kernel, code, "gpubind_selftest");
  call(api.launch, kernel, size / width, 1, 1, width, 1, 1, 0, nullptr, parameters.data(), nullptr);
  for (unsigned i = 0; i < size; ++i)
    words[i] = words[i] * 3 + i;
  return download(buffer, size) == words;
}

bool copy_between(cuda::Context from, cuda::Context to) {
  const std::vector<uint32_t> words = counting_from(1);
  call(api.set_current, to);
  const cuda::Pointer target = upload(std::vector<uint32_t>(word_count));
  call(api.set_current, from);
  call(api.copy_peer_now, target, to, upload(words), from, byte_count);
  return download(target, word_count) == words;
}

} // namespace gpubind::selftest
