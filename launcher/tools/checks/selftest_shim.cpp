// The selftest's checks of the command and the shim. There is one for each thing that docs/shim.md
// promises about CUDA. Each starts the probe as a user would start a program, and compares what the
// probe saw with what gpubind had planned. probe.cpp lists the steps.

#include "common/record.hpp"
#include "os/installed.hpp"
#include "tools/checks/checks.hpp"
#include "tools/checks/selftest_jobs.hpp"

#include <set>

namespace gpubind::checks {
namespace {

constexpr std::string_view no_cudart =
    "there is no shared libcudart for this driver; put a toolkit's into LD_LIBRARY_PATH";

// A program finds the driver's functions either with dlsym or with cuGetProcAddress. The shim must
// intercept both.
constexpr std::array ways_to_find_functions{"use-dlsym", "use-lookups"};

// Appends the steps that tell where the process is, and where gpubind has planned it to be.
Strings with_placement(const Strings& steps) {
  return steps + Strings{"where", "planned-gpu", "cpus", "variable:GPUBIND_PLACED_CPUS"};
}

// Checks the answers to the steps that `with_placement` has appended.
void expect_placed(const Strings& answers, std::string_view who) {
  const auto last = std::span(answers).last(4);
  expect(cat("the GPU of ", who), last[0], last[1]);
  expect(cat("the CPU list of the threads of ", who), last[2], last[3]);
}

// Opens two linked GPUs under `--peer MODE`, takes the steps, and expects the answers in `wanted`.
Outcome try_peer_mode(const Node& node, const std::string& mode, const Strings& steps,
                      const Strings& wanted) {
  const std::string pair = probe_without_gpubind(node, {"init", "linked-pair"})[1];
  if (pair == probe::empty_answer)
    return skipped("no two GPUs can safely be peers; `gpubind doctor` tells why");
  const Strings opening{"use-lookups", "init", "pair:" + pair};
  const Strings answers = probe_with_gpubind(node, {"--peer", mode}, opening + steps);
  for (size_t at = 0; at < steps.size(); ++at)
    expect(cat("step ", at + 1, " (`", steps[at], "`) between ", pair),
           answers[opening.size() + at], wanted[at]);
  return passed("a copy of 1 MiB between ", pair, " enables them, and its bytes are right");
}

} // namespace

Outcomes check_launch(const Node& node) {
  std::set<std::string> used;
  std::set<PciAddress> cards; // there may be fewer than GPUs, as MIG instances share an address
  const size_t size = node.gpus.size();
  for (size_t rank = 0; rank < size; ++rank) {
    const Strings answers =
        probe_with_gpubind(node, rank_flags(rank, size), with_placement({"init", "open:0"}));
    expect_placed(answers, cat("rank ", rank));
    used.insert(answers[2]);
    cards.insert(node.gpus[rank].address);
  }
  expect("the number of GPUs in use", cat(used.size()), cat(cards.size()));
  return {passed(count_of(size, "rank"), " on the planned GPU and CPUs")};
}

Outcomes check_preload(const Node& node) {
  expect_placed(probe_with_preload(node, with_placement({"init", "open:0"})), "the rank");
  return {passed("LD_PRELOAD alone binds a rank")};
}

Outcomes check_kernel(const Node& node) {
  for (const char* way : ways_to_find_functions)
    expect("the kernel's result",
           probe_with_gpubind(node, last_rank_flags(node), {way, "init", "open:0", "kernel"})[3],
           "right");
  return {passed("a kernel gives the right numbers, found by dlsym or by cuGetProcAddress")};
}

Outcomes check_lookups(const Node& node) {
  const std::string without_shim = probe_without_gpubind(node, {"lookups"})[0];
  if (without_shim == probe::empty_answer)
    return {skipped("this driver is older than CUDA 12, and has no cuGetProcAddress_v2")};
  const Strings flags = last_rank_flags(node, {"--view", "all"});
  expect("the list of answers", probe_with_gpubind(node, flags, {"lookups"})[0], without_shim);
  return {passed("cuGetProcAddress answers as it does without the shim")};
}

Outcomes check_folding(const Node& node) {
  const Strings flags = last_rank_flags(node, {"--view", "own"});
  for (const char* way : ways_to_find_functions)
    expect_placed(probe_with_gpubind(node, flags, with_placement({way, "init", "open:1"})),
                  "the rank");
  return {passed("a rank that sees one GPU opens device 1, and is on its own")};
}

Outcomes check_runtime_folding(const Node& node) {
  if (node.cudart.empty())
    return {skipped(no_cudart)};
  const Strings flags = last_rank_flags(node, {"--view", "own"});
  const Strings steps = with_placement({"runtime:" + node.cudart, "set-device:1", "use-runtime"});
  expect_placed(probe_with_gpubind(node, flags, steps), "the rank");
  return {passed("so does cudaSetDevice(1), with ", base_name(node.cudart))};
}

Outcomes check_default_device(const Node& node) {
  if (node.cudart.empty())
    return {skipped(no_cudart)};
  const Strings flags = last_rank_flags(node, {"--view", "all"});
  const Strings steps = with_placement({"runtime:" + node.cudart, "use-runtime"});
  expect_placed(probe_with_gpubind(node, flags, steps), "the rank");
  return {passed("a rank that sees every GPU and chooses none is on its own")};
}

Outcomes check_steering(const Node& node) {
  const Strings answers = probe_with_gpubind(
      node, last_rank_flags(node, {"--view", "all", "--steer", "selftest_engine"}),
      {"engine:" + private_file("libselftest_engine.so"), "planned-gpu", "contexts"});
  expect("the library's GPU", answers[0], answers[1]);
  expect("the list of GPUs with a context", answers[2], answers[1]);
  return {passed("a library that opens device 0 is on the rank's GPU")};
}

// The probe poses as a worker of Python's multiprocessing, and opens the last GPU. The shim should
// then move both of its threads next to that GPU, and a child should start there too.
Outcomes check_following(const Node& node) {
  const Strings answers =
      probe_with_gpubind(node, {},
                         {"cpus", "thread", "init", cat("open:", node.gpus.size() - 1), "where",
                          "cpus", "child", "--multiprocessing-fork"});
  const std::string& before = answers[0];
  const std::string& gpu = answers[4];

  // The record that gpubind gives the shim says which CPUs a worker gets for each GPU.
  const std::string record = probe_with_gpubind(node, {}, {cat("variable:", record_variable)})[0];
  const auto move = find_gpu(parse_record(record).value_or(Record{}).moves, gpu);
  const std::string_view near = move ? move->cpus : before;
  expect("the CPU list of the threads", answers[5], near);
  expect("the CPU list of a child", answers[6], near);
  return {near == before ? passed("a worker keeps CPUs ", near, ", all near its GPU")
                         : passed("a worker moves from CPUs ", before, " to ", near)};
}

Outcomes check_stray_contexts(const Node& node) {
  const Strings flags = last_rank_flags(node, {"--view", "all"});
  const Strings own =
      probe_with_gpubind(node, flags, {"init", "contexts", "open-planned", "contexts", "where"});
  expect("the list of GPUs with a context after cuInit", own[1], probe::empty_answer);
  expect("the list of GPUs with a context", own[3], own[4]);
  if (node.gpus.size() < 2 || node.cudart.empty())
    return {passed("cuInit makes no context, and a rank has the one that it opens")};

  // PyTorch asks for the current device before it chooses one. That question must not leave a
  // context on the rank's planned GPU if the program then chooses another.
  const Strings other = probe_with_gpubind(node, flags,
                                           {"runtime:" + node.cudart, "get-device", "contexts",
                                            "set-device:0", "use-runtime", "contexts", "where"});
  expect("the list of GPUs with a context after cudaGetDevice", other[2], probe::empty_answer);
  expect("the list of GPUs with a context, once another GPU is chosen,", other[5], other[6]);
  return {passed("a rank has a context only on the GPU that it uses")};
}

// The first copy makes the shim enable peer access. The program must not notice that: `disable`
// gives error 705, which means "not enabled", and `enable` succeeds.
Outcomes check_lazy_peers(const Node& node) {
  return {try_peer_mode(node, "lazy", {"direct", "copy", "direct", "disable", "enable", "copy"},
                        {"off", "right", "on", "705", "0", "right"})};
}

// The program enables peer access, but the shim tells the driver only at the first copy.
Outcomes check_deferred_peers(const Node& node) {
  return {try_peer_mode(node, "defer", {"enable", "direct", "copy", "direct", "disable"},
                        {"0", "off", "right", "on", "0"})};
}

} // namespace gpubind::checks
