// The selftest's check that a rank which takes EGL device 0 renders on its own GPU.

#include "tools/checks/checks.hpp"
#include "tools/checks/selftest_jobs.hpp"

namespace gpubind::checks {

Outcomes check_rendering(const Node& node) {
  const std::string answer = probe_without_gpubind(node, {"renderers"})[0];
  const std::vector<std::string_view> listed = split(answer, ',');

  // A rank whose GPU is first in EGL's list would pass even if the shim did nothing. So we test the
  // rank whose GPU comes last in that list.
  const size_t size = test_job_size(node);
  std::optional<std::pair<size_t, size_t>> chosen; // the number of the EGL device, and the rank
  for (size_t rank = 0; rank < size; ++rank) {
    const std::string gpu = probe_with_gpubind(node, rank_flags(rank, size), {"planned-gpu"})[0];
    const std::pair<size_t, size_t> found(std::ranges::find(listed, gpu) - listed.begin(), rank);
    if (found.first < listed.size() && (!chosen || found > *chosen))
      chosen = found;
  }
  if (!chosen)
    return {skipped("EGL lists none of the job's GPUs; to render, install libglvnd and the "
                    "driver's graphics libraries")};

  const auto [index, rank] = *chosen;
  try {
    expect("its place", probe_without_gpubind(node, {cat("render:", index)})[0], listed[index]);
  } catch (const Error& error) {
    return {
        skipped("GPU ", listed[index], " does not render even without gpubind, ", error.what())};
  }
  expect("the GPU that drew the frame",
         probe_with_gpubind(node, rank_flags(rank, size), {"render:0"})[0], listed[index]);
  return {passed("a rank that takes EGL device 0 draws on its GPU, which is device ", index)};
}

} // namespace gpubind::checks
