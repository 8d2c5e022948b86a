#include "selftest/driver.hpp"

#include "planner/pci.hpp"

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

// The shim replaces dlsym, but not dlvsym.
void* find_past_shim(const char* function) {
  void* loader = dlopen("libdl.so.2", RTLD_LAZY);
  for (const char* version : {"GLIBC_2.2.5", "GLIBC_2.17"})
    if (void* found = loader != nullptr ? dlvsym(loader, "dlsym", version) : nullptr)
      return reinterpret_cast<decltype(&dlsym)>(found)(dlopen("libcuda.so.1", RTLD_LAZY), function);
  fail("cannot find libc's dlsym; run the selftest on glibc");
}

} // namespace

bool Driver::has(const char* function) const {
  return library_.find<int()>(function) != nullptr;
}

void* Driver::find(const char* function) const {
  if (road == Road::past_shim)
    return find_past_shim(function);
  if (road == Road::dlsym || !has("cuGetProcAddress_v2"))
    return library_.get<void>(function);
  // A lookup names no version of a function: the version of CUDA picks it.
  constexpr int cuda_12 = 12000;
  const std::string plain = replace_all(function, "_v2", "");
  void* found = nullptr;
  library_.get<int(const char*, void**, int, uint64_t, int*)>("cuGetProcAddress_v2")(
      plain.c_str(), &found, cuda_12, 0, nullptr);
  if (found == nullptr)
    fail("cuGetProcAddress does not find ", plain);
  return found;
}

int Driver::count() const {
  int devices = 0;
  call("cuDeviceGetCount", &devices);
  return devices;
}

std::string Driver::address_of(int device) const {
  std::array<char, 32> text{};
  call("cuDeviceGetPCIBusId", text.data(), static_cast<int>(text.size()), device);
  return cat(PciAddress::parse(text.data()).value_or(PciAddress{}));
}

int Driver::ordinal_of(std::string_view address) const {
  for (int ordinal = 0; ordinal < count(); ++ordinal)
    if (address_of(ordinal) == address)
      return ordinal;
  fail("CUDA does not show GPU ", address);
}

Driver::Handle Driver::open(int ordinal) const {
  int device = 0;
  Handle context = nullptr;
  call("cuDeviceGet", &device, ordinal);
  call("cuDevicePrimaryCtxRetain", &context, device);
  call("cuCtxSetCurrent", context);
  return context;
}

Driver::Pointer Driver::upload(const std::vector<uint32_t>& words) const {
  Pointer buffer = 0;
  call("cuMemAlloc_v2", &buffer, byte_count);
  call("cuMemcpyHtoD_v2", buffer, words.data(), byte_count);
  call("cuCtxSynchronize");
  return buffer;
}

std::vector<uint32_t> Driver::download(Pointer buffer) const {
  std::vector<uint32_t> words(word_count);
  call("cuCtxSynchronize");
  call("cuMemcpyDtoH_v2", words.data(), buffer, byte_count);
  return words;
}

bool Driver::run_kernel() const {
  constexpr unsigned width = 256;
  std::vector<uint32_t> words = counting_from(7);
  Pointer buffer = upload(words);
  unsigned size = word_count;
  std::array<void*, 2> parameters{&buffer, &size};
  Handle code = nullptr;
  Handle kernel = nullptr;
  call("cuModuleLoadData", &code, kernel_text);
  call("cuModuleGetFunction", &kernel, code, "gpubind_selftest");
  call("cuLaunchKernel", kernel, size / width, 1U, 1U, width, 1U, 1U, 0U, nullptr,
       parameters.data(), nullptr);
  for (unsigned i = 0; i < size; ++i)
    words[i] = words[i] * 3 + i;
  return download(buffer) == words;
}

bool Driver::copy(Handle from, Handle to) const {
  const std::vector<uint32_t> words = counting_from(1);
  call("cuCtxSetCurrent", to);
  const Pointer target = upload(std::vector<uint32_t>(word_count));
  call("cuCtxSetCurrent", from);
  call("cuMemcpyPeer", target, to, upload(words), from, byte_count);
  return download(target) == words;
}

} // namespace gpubind::selftest
