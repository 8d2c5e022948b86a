// The checks: one for each claim of docs/shim.md.

#include "common/record.hpp"
#include "os/files.hpp"
#include "tools/checks/check.hpp"
#include "tools/checks/render.hpp"

#include <set>

namespace gpubind::selftest {
namespace {

constexpr std::string_view no_runtime =
    "there is no shared libcudart for this driver; put a toolkit's into LD_LIBRARY_PATH";

void expect_placed(const Words& answers, std::string_view who) {
  const auto last = std::span(answers).last(4);
  expect(cat("the GPU of ", who), last[0], last[1]);
  expect(cat("the CPU list of the threads of ", who), last[2], last[3]);
}

const Words placement{"where", "planned-gpu", "cpus", "variable:GPUBIND_PLACED_CPUS"};

Outcome check_launch(const Node& node) {
  std::set<std::string> used;
  const size_t size = node.gpus.size();
  for (size_t rank = 0; rank < size; ++rank) {
    const Words answers = node.probe(Node::rank(rank, size), Words{"init", "open:0"} + placement);
    expect_placed(answers, cat("rank ", rank));
    used.insert(answers[2]);
  }
  // MIG instances share their card's address.
  expect("the number of GPUs in use", cat(used.size()),
         cat(std::set(node.gpus.begin(), node.gpus.end()).size()));
  return passed(count_of(size, "rank"), " on the planned GPU and CPUs");
}

Outcome check_preload(const Node& node) {
  expect_placed(node.probe_preloaded(Words{"init", "open:0"} + placement), "the rank");
  return passed("LD_PRELOAD alone binds a rank");
}

Outcome check_kernel(const Node& node) {
  for (const char* road : {"road:dlsym", "road:lookup"})
    expect("the kernel's result",
           node.probe(node.last_rank(), {road, "init", "open:0", "kernel"})[3], "right");
  return passed("a kernel gives the right numbers, found by dlsym or by cuGetProcAddress");
}

Outcome check_lookups(const Node& node) {
  const std::string bare = node.probe_bare({"lookups"})[0];
  if (bare == "-")
    return skipped("this driver is older than CUDA 12, and has no cuGetProcAddress_v2");
  expect("the list of answers", node.probe(node.last_rank({"--view", "all"}), {"lookups"})[0],
         bare);
  return passed("cuGetProcAddress answers as it does without the shim");
}

Outcome check_folding(const Node& node) {
  const Words flags = node.last_rank({"--view", "own"});
  for (const char* road : {"road:dlsym", "road:lookup"})
    expect_placed(node.probe(flags, Words{road, "init", "open:1"} + placement), "the rank");
  return passed("a rank that sees one GPU opens device 1, and is on its own");
}

Outcome check_runtime_folding(const Node& node) {
  if (node.runtime.empty())
    return skipped(no_runtime);
  const Words steps = Words{"runtime:" + node.runtime, "set-device:1", "use-runtime"} + placement;
  expect_placed(node.probe(node.last_rank({"--view", "own"}), steps), "the rank");
  return passed("so does cudaSetDevice(1), with ", base_name(node.runtime));
}

Outcome check_default_device(const Node& node) {
  if (node.runtime.empty())
    return skipped(no_runtime);
  const Words steps = Words{"runtime:" + node.runtime, "use-runtime"} + placement;
  expect_placed(node.probe(node.last_rank({"--view", "all"}), steps), "the rank");
  return passed("a rank that sees every GPU and chooses none is on its own");
}

Outcome check_steering(const Node& node) {
  const Words answers =
      node.probe(node.last_rank({"--view", "all", "--steer", "selftest_engine"}),
                 {"engine:" + Node::file("libselftest_engine.so"), "planned-gpu", "contexts"});
  expect("the library's GPU", answers[0], answers[1]);
  expect("the list of GPUs with a context", answers[2], answers[1]);
  return passed("a library that opens device 0 is on the rank's GPU");
}

Outcome check_following(const Node& node) {
  const Words answers =
      node.probe({}, {"cpus", "thread", "init", cat("open:", node.gpus.size() - 1), "where", "cpus",
                      "child", "--multiprocessing-fork"});
  const std::string state = node.probe({}, {cat("variable:", record_variable)})[0];
  const auto move = find_gpu(parse_record(state).value_or(Record{}).moves, answers[4]);
  const std::string_view near = move ? move->cpus : answers[0];
  expect("the CPU list of the threads", answers[5], near);
  expect("the CPU list of a child", answers[6], near);
  return near == answers[0] ? passed("a worker keeps CPUs ", near, ", all near its GPU")
                            : passed("a worker moves from CPUs ", answers[0], " to ", near);
}

Outcome check_stray_contexts(const Node& node) {
  const Words flags = node.last_rank({"--view", "all"});
  const Words own = node.probe(flags, {"init", "contexts", "open-planned", "contexts", "where"});
  expect("the list of GPUs with a context after cuInit", own[1], "-");
  expect("the list of GPUs with a context", own[3], own[4]);
  if (node.gpus.size() < 2 || node.runtime.empty())
    return passed("cuInit makes no context, and a rank has the one that it opens");
  // As torch does: it asks for the current device, and then chooses.
  const Words other = node.probe(flags, {"runtime:" + node.runtime, "get-device", "contexts",
                                         "set-device:0", "use-runtime", "contexts", "where"});
  expect("the list of GPUs with a context after cudaGetDevice", other[2], "-");
  expect("the list of GPUs with a context, once another GPU is chosen,", other[5], other[6]);
  return passed("a rank has a context only on the GPU that it uses");
}

Outcome check_peers(const Node& node, const std::string& mode) {
  const std::string pair = node.probe_bare({"init", "linked-pair"})[1];
  if (pair == "-")
    return skipped("no two GPUs can safely be peers; `gpubind doctor` tells why");
  // `direct` asks the driver itself, past the shim. 705 means that the program has enabled nothing.
  const Words steps = mode == "lazy"
                          ? Words{"direct", "copy", "direct", "disable", "enable", "copy"}
                          : Words{"enable", "direct", "copy", "direct", "disable"};
  const Words wanted = mode == "lazy" ? Words{"off", "right", "on", "705", "0", "right"}
                                      : Words{"0", "off", "right", "on", "0"};
  const Words opening{"road:lookup", "init", "pair:" + pair};
  const Words answers = node.probe({"--peer", mode}, opening + steps);
  for (size_t at = 0; at < steps.size(); ++at)
    expect(cat("step ", at + 1, " (`", steps[at], "`) between ", pair),
           answers[opening.size() + at], wanted[at]);
  return passed("a copy of 1 MiB between ", pair, " enables them, and its bytes are right");
}

// clang-format off
constexpr std::array table{
  Check{"launch", 1, check_launch},
  Check{"preload", 1, check_preload},
  Check{"kernel", 1, check_kernel},
  Check{"lookups", 1, check_lookups},
  Check{"folding", 1, check_folding},
  Check{"runtime-folding", 1, check_runtime_folding},
  Check{"default-device", 2, check_default_device},
  Check{"steering", 2, check_steering},
  Check{"following", 1, check_following},
  Check{"stray-contexts", 1, check_stray_contexts},
  Check{"lazy-peers", 2, [](const Node& node) { return check_peers(node, "lazy"); }},
  Check{"deferred-peers", 2, [](const Node& node) { return check_peers(node, "defer"); }},
  Check{"rendering", 1, check_rendering},
  Check{"torch", 1, [](const Node& node) { return check_framework(node, "torch"); }, true},
  Check{"jax", 1, [](const Node& node) { return check_framework(node, "jax"); }, true},
  Check{"cupy", 1, [](const Node& node) { return check_framework(node, "cupy"); }, true},
  Check{"numba", 1, [](const Node& node) { return check_framework(node, "numba"); }, true},
};
// clang-format on

// A toolkit may be newer than the driver, so each is tried.
std::string find_runtime(const Node& node) {
  const Environment environment(environ);
  for (const std::string& folder :
       {std::string(), cat(environment.get("CUDA_HOME").value_or("/usr/local/cuda"), "/lib64/"),
        cat(environment.text("CONDA_PREFIX"), "/lib/")})
    for (const char* name : {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"})
      if (node.probe_bare({cat("try-runtime:", folder, name)})[0] == "0")
        return folder + name;
  return "";
}

} // namespace

Outcome check_driver(Node& node) {
  const Words plan = node.probe(Node::rank(0, 1), {"variable:GPUBIND_PLACED_GPUS", "has-driver",
                                                   "variable:CUDA_VISIBLE_DEVICES"});
  const std::string root(Environment(environ).text("GPUBIND_SYSROOT"));
  const bool expected = plan[0] != "-" && exists(root + "/proc/driver/nvidia");
  if (!expected && (plan[1] != "yes" || node.probe_bare({"try-init"})[0] != "0"))
    return skipped("this job has no NVIDIA GPU, so nothing was checked");
  Words found;
  try {
    found = node.probe_bare({"init", "describe", "gpus", "exclusive"});
  } catch (const Error& error) {
    fail("CUDA fails without gpubind, ", error.what(), "; run `gpubind doctor`");
  }
  // Of several MIG instances, CUDA shows one.
  for (const std::string_view gpu : split(plan[0], ','))
    if (contains(gpu, ":") && !has_field(found[2], gpu) && !contains(plan[2], "MIG-"))
      fail("the kernel's driver lists GPU ", gpu, ", but CUDA does not, which shifts the indexes ",
           "after it; run `gpubind doctor`");
  for (const std::string_view gpu : split(found[2], ','))
    node.gpus.emplace_back(gpu);
  node.exclusive = found[3] == "yes";
  node.runtime = find_runtime(node);
  return passed(node.gpus.size(), " x ", found[1]);
}

std::span<const Check> checks() {
  return table;
}

Outcome check_framework(const Node& node, const std::string& name) {
  const Words command{"python3", Node::file("frameworks.py"), name};
  const auto value = [](const Ending& ending, std::string_view key) {
    return std::string(value_after(join(ending.lines, "\n"), key));
  };
  const Ending bare = node.launch(node.last_rank({"--no-shim", "--view", "own"}), command);
  if (!bare.complaint.empty())
    return skipped(bare.timed_out ? "it is too slow here; raise --timeout" : bare.complaint);
  // JAX and Numba take device 0 by name, and only a view of the rank's own GPU can serve those.
  const bool names_device = name == "jax" || name == "numba";
  const Ending bound =
      node.launch(node.last_rank({"--view", names_device ? "own" : "all"}), command);
  if (!bound.complaint.empty())
    fail("it works without the shim, but not with it: ", bound.complaint);
  expect("the GPU of its arrays", value(bound, "gpu:"), value(bound, "planned:"));
  expect("the list of results", value(bound, "results:"), value(bare, "results:"));
  return passed(value(bound, "version:"),
                " gives the same results on the planned GPU: ", value(bound, "covers:"));
}

} // namespace gpubind::selftest
