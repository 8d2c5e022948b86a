// Reads PBS_GPUFILE, the file in which Torque lists the GPUs that it has granted to a job.
// visible.hpp declares these functions.

#include "job/visible.hpp"

#include "os/files.hpp"
#include "os/process.hpp"

namespace gpubind {

std::vector<int> parse_gpu_file(std::string_view text, std::string_view name,
                                std::string_view host) {
  std::vector<int> indexes;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view typed = trim(take_field(text, '\n'));
    if (typed.empty() || typed.starts_with('#'))
      continue;
    const std::string line = replace_all(to_lower(typed), "-gpu/", "-gpu");
    const size_t mark = std::min(line.rfind("-gpu"), line.size());
    const auto index = number_after(std::string_view(line).substr(mark), "-gpu");
    std::string_view node = std::string_view(line).substr(0, mark);
    if (!index || *index >= max_gpus || node.find_first_of(" \t,;\"") != std::string_view::npos)
      fail("PBS_GPUFILE ", name, ":", number, ": ", quote(typed),
           " names no GPU; each line must read HOST-gpuN");
    node = take_field(node, '.');
    if ((equal_ignoring_case(node, host) || node == "localhost") &&
        std::ranges::count(indexes, *index) == 0)
      indexes.push_back(*index);
  }
  return indexes;
}

void apply_pbs_gpu_file(GpuAllowance& allowance, const Environment& environment, Remarks& remarks) {
  const std::string path(environment.text("PBS_GPUFILE"));
  if (path.empty())
    return;
  const std::string text = exists(path) ? read_text_file(path, mebibyte, "PBS_GPUFILE") : "";
  const std::vector<int> indexes = parse_gpu_file(text, path, host_name());
  if (indexes.empty()) {
    // This is no error. Torque also sets the variable for jobs that have no GPU, and it writes the
    // file only on the job's first node.
    if (!allowance.listed) {
      allowance.allowed.clear();
      remarks.add(Severity::degraded, Code{"pbs-file-empty"}, "PBS_GPUFILE ", quote(path),
                  " is missing or names no GPU of ", host_name(), ", so none is assigned; set ",
                  allowance.vendor->variable, " or unset PBS_GPUFILE");
    }
    return;
  }
  const auto place_in_file = [&](const GrantedGpu& granted) {
    return granted.gpu == nullptr ? indexes.begin()
                                  : std::ranges::find(indexes, granted.gpu->index);
  };
  allowance.unenforced = std::erase_if(allowance.allowed, [&](const GrantedGpu& granted) {
                           return place_in_file(granted) == indexes.end();
                         }) > 0;
  if (allowance.listed && !allowance.allowed.empty())
    return;
  if (allowance.allowed.size() < indexes.size())
    fail("PBS_GPUFILE ", quote(path), " gives this node GPUs ", join(indexes, ","),
         ", but not all of them exist and are visible; check ", allowance.vendor->variable,
         " and the node's entry in PBS");
  if (allowance.vendor->keeps_order)
    std::ranges::stable_sort(allowance.allowed, {}, place_in_file);
}

} // namespace gpubind
