// The options that pick the GPUs of a job.

#include "sources/request/values.hpp"

namespace gpubind {

namespace {

using namespace values;

void parse_gpus(Request& request, std::string_view text) {
  request.free_gpus = equal_ignoring_case(text, "free");
  request.gpus = request.free_gpus ? std::vector<std::string>{} : gpu_names(text);
}

// clang-format off
constexpr std::array picking{
  Option{"gpus", "LIST|free", placing, Reach::spent, parse_gpus,
         "GPUs to use, in this order: index, UUID or PCI address"},
  Option{"wait", "", "run", Reach::inherited, toggle<&Request::wait>,
         "queue until --gpus free finds an idle GPU"},
};
// clang-format on

constexpr std::array groups{OptionGroup{"Pick GPUs", picking}};

} // namespace

std::span<const OptionGroup> gpu_options() {
  return groups;
}

} // namespace gpubind
