#include "planner/pci.hpp"

namespace gpubind {

std::optional<PciAddress> PciAddress::parse(std::string_view text) {
  const bool has_domain = std::ranges::count(text, ':') == 2;
  const auto domain = has_domain ? parse_number<unsigned>(take_field(text, ':'), 16) : 0U;
  const auto bus = parse_number<uint8_t>(take_field(text, ':'), 16);
  const auto device = parse_number<uint8_t>(take_field(text, '.'), 16);
  const auto function = parse_number<uint8_t>(text, 16);
  if (!domain || !bus || !device || !function)
    return std::nullopt;
  return PciAddress{*domain, *bus, *device, *function};
}

void append(std::string& out, const PciAddress& address) {
  out += cat(to_hex(address.domain, 4), ":", to_hex(address.bus, 2), ":", to_hex(address.device, 2),
             ".", to_hex(address.function, 1));
}

int shared_bridges(const PciDevice& a, const PciDevice& b) {
  std::string_view left = a.bridges;
  std::string_view right = b.bridges;
  int shared = 0;
  while (!left.empty() && take_field(left, '/') == take_field(right, '/'))
    ++shared;
  return shared;
}

} // namespace gpubind
