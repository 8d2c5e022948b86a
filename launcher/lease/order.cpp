// The text has a line of numbers, the cure, the outer lease, a line for each candidate, and then
// the machine.

#include "lease/order.hpp"

#include "machine/serial.hpp"

namespace gpubind {
namespace {

template <class O, class Visit>
void for_each_number(O& order, Visit visit) {
  visit(order.wanted.count);
  visit(order.wanted.jobs_per_gpu);
  visit(order.wait);
  visit(order.wait_timeout);
  visit(order.grace);
  visit(order.ranks);
  visit(order.launcher);
  visit(order.asked_at);
}

} // namespace

std::string write_order(const Order& order) {
  const Machine& machine = *order.wanted.machine;
  std::string text;
  for_each_number(order, [&](auto number) { text += cat(static_cast<int64_t>(number), " "); });
  text += cat("\n", order.cure, "\n", order.wanted.outer, "\n");
  for (const auto& [gpu, name] : order.wanted.candidates)
    text += cat(gpu != nullptr ? gpu - machine.gpus.data() : -1,
                gpu != nullptr && gpu->mig ? " mig " : " - ", replace_all(name, "\n", " "), "\n");
  return cat(text, "\n", serialise(machine));
}

Order read_order(std::string_view text, Machine& machine) {
  Order order{.wanted = {&machine}};
  std::string_view numbers = take_field(text, '\n');
  for_each_number(order, [&]<class T>(T& number) {
    number = static_cast<T>(parse_number<int64_t>(take_field(numbers, ' ')).value_or(0));
  });
  order.cure = take_field(text, '\n');
  order.wanted.outer = take_field(text, '\n');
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
    order.wanted.candidates.push_back({gpu, std::string(line)});
  }
  return order;
}

} // namespace gpubind
