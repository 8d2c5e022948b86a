// The text of a request has these parts, in order: a line of numbers, a line with the cure, a line
// with the outer lease's tags, one line for each candidate, an empty line, and the machine.
//
// A candidate's line is `POSITION mig|- NAME`. POSITION is the GPU's place in the machine's list,
// or -1 for a device that gpubind cannot identify.

#include "lease/helper_request.hpp"

#include "machine/serial.hpp"
#include "planner/error.hpp"

namespace gpubind {
namespace {

// Visits the numbers in a fixed order, so that the writer and the reader agree on it.
template <class R, class Visit>
void for_each_request_number(R& request, Visit visit) {
  visit(request.demand.count);
  visit(request.demand.jobs_per_gpu);
  visit(request.wait);
  visit(request.wait_timeout);
  visit(request.grace);
  visit(request.ranks);
  visit(request.launcher);
  visit(request.asked_at);
}

} // namespace

std::string write_helper_request(const HelperRequest& request) {
  const Machine& machine = *request.demand.machine;
  std::string text;
  for_each_request_number(request,
                          [&](auto number) { text += cat(static_cast<int64_t>(number), " "); });
  text += cat("\n", request.cure, "\n", request.demand.outer, "\n");
  for (const auto& [gpu, name] : request.demand.candidates)
    text += cat(gpu != nullptr ? gpu - machine.gpus.data() : -1,
                gpu != nullptr && gpu->mig ? " mig " : " - ", replace_all(name, "\n", " "), "\n");
  return cat(text, "\n", serialise(machine));
}

HelperRequest read_helper_request(std::string_view text, Machine& machine) {
  HelperRequest request{.demand = {&machine}};
  std::string_view numbers = take_field(text, '\n');
  for_each_request_number(request, [&]<class T>(T& number) {
    number = static_cast<T>(parse_number<int64_t>(take_field(numbers, ' ')).value_or(0));
  });
  request.cure = take_field(text, '\n');
  request.demand.outer = take_field(text, '\n');
  const size_t end = text.find("\n\n");
  auto found = end != std::string_view::npos ? deserialise(text.substr(end + 2)) : std::nullopt;
  if (!found)
    fail("the lease helper is of another version of gpubind; start the job again");
  machine = std::move(*found);
  for (std::string_view line : split(text.substr(0, end), '\n')) {
    const auto position = parse_number<size_t>(take_field(line, ' '));
    Gpu* gpu = position ? &machine.gpus.at(*position) : nullptr;
    if (take_field(line, ' ') == "mig" && gpu != nullptr)
      gpu->mig = true;
    request.demand.candidates.push_back({gpu, std::string(line)});
  }
  return request;
}

} // namespace gpubind
