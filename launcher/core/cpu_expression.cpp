#include "core/cpu_expression.hpp"

#include "core/lists.hpp"

namespace gpubind {
namespace {

CpuTerm parse_term(std::string_view text) {
  using Domain = CpuTerm::Domain;
  CpuTerm term{.number = {}, .indexes = {}, .text = std::string(text)};
  const std::string lowered = to_lower(text);
  std::string_view rest = lowered;
  if (rest.empty() || rest[0] < 'a' || rest[0] > 'z') {
    term.indexes = parse_set<CpuSet>(text);
    return term;
  }
  if (rest.starts_with("l:")) { // likwid's optional prefix; the domain then defaults to N
    rest.remove_prefix(2);
    if (!rest.empty() && is_digit(rest[0]))
      return parse_term(cat("N:", rest));
  }
  const bool has_list = contains(rest, ":");
  const std::string_view name = trim(take_field(rest, ':'));
  const size_t letter =
      name.empty() ? std::string_view::npos : std::string_view("nsmcg").find(name[0]);
  constexpr std::array domains{Domain::node, Domain::socket, Domain::memory, Domain::cache,
                               Domain::gpu};
  term.number = number_after(name, name.substr(0, 1));
  const bool numbered = term.number && name[0] != 'n';
  if (letter == std::string_view::npos || !(numbered || name == "n" || name == "g"))
    fail(quote(text), " names no domain; use a list such as 0-3,8 or N, S0, M0, C0, G0 or G, ",
         "as in G:0-9");
  term.domain = domains[letter];
  if (has_list)
    term.indexes = parse_set<CpuSet>(rest);
  return term;
}

} // namespace

std::vector<CpuTerm> parse_cpu_expression(std::string_view text) {
  constexpr int max_terms = 256;
  if (std::ranges::count(text, '@') >= max_terms)
    fail("there are more terms than the limit of ", max_terms, "; use a CPU list");
  std::vector<CpuTerm> terms;
  const std::string terminated = cat(text, "@"); // so that an empty last term is noticed
  for (const std::string_view term : split(terminated, '@'))
    terms.push_back(parse_term(trim(term)));
  return terms;
}

} // namespace gpubind
