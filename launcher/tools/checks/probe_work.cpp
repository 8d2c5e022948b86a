// The probe's steps that give one GPU some work, and check the numbers that come back.

#include "tools/checks/probe_cuda.hpp"
#include "tools/checks/probe_steps.hpp"

namespace gpubind::probe {
namespace {

// This kernel computes `data[i] = data[i] * 3 + i`. It is written in PTX, NVIDIA's portable
// assembly language, which the driver compiles for whatever GPU it has. So we need no toolkit.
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

} // namespace

std::string run_kernel() {
  constexpr unsigned width = 256; // threads in a block
  std::vector<uint32_t> words = counting_from(7);
  cuda::Pointer buffer = upload(words);
  auto size = static_cast<unsigned>(words.size());
  std::array<void*, 2> parameters{&buffer, &size};
  void* code = nullptr;
  void* kernel = nullptr;
  call(api.load_module, &code, kernel_text);
  call(api.find_kernel, &kernel, code, "gpubind_selftest");
  call(api.launch, kernel, size / width, 1, 1, width, 1, 1, 0, nullptr, parameters.data(), nullptr);
  for (unsigned i = 0; i < size; ++i)
    words[i] = words[i] * 3 + i;
  return compare_buffer(buffer, words);
}

std::string copy_to_gpu_and_back() {
  const std::vector<uint32_t> words = counting_from(1);
  return compare_buffer(upload(words), words);
}

} // namespace gpubind::probe
