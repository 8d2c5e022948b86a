#include "planner/cpu_expression.hpp"

#include "planner/lists.hpp"

namespace gpubind {
namespace {

// A long mask is written as words of this many digits, with commas between them.
constexpr size_t word_digits = 8;

// Tells a mask from a list. A list never starts with `0x`, and none of its numbers is as long as a
// word of a mask.
bool is_mask(std::string_view lowered) {
  return lowered.starts_with("0x") || std::ranges::any_of(split(lowered, ','), [](auto word) {
           return word.size() >= word_digits &&
                  word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
         });
}

CpuSet parse_mask(std::string_view text) {
  std::string digits;
  const std::string lowered = to_lower(text);
  // hwloc starts a mask with `0x`, and shortens a word of zeros to `0x0` or to nothing at all.
  const bool from_hwloc = lowered.starts_with("0x");
  for (std::string_view word : split(lowered, ',')) {
    word = trim(word);
    word.remove_prefix(word.starts_with("0x") ? 2 : 0);
    const bool is_zero = from_hwloc && !digits.empty() && (word.empty() || word == "0");
    if (word.find_first_not_of("0123456789abcdef") != std::string_view::npos ||
        (!digits.empty() && !is_zero && word.size() != word_digits))
      fail(quote(text), " is not one mask; write a list such as 0-3,8, or a mask such as 0x10f");
    digits += is_zero ? std::string(word_digits, '0') : cat(word);
  }
  CpuSet cpus;
  for (size_t cpu = 0; cpu < 4 * digits.size(); ++cpu) {
    const auto digit = parse_number<unsigned>({&digits[digits.size() - 1 - cpu / 4], 1}, 16);
    if ((digit.value_or(0) >> cpu % 4 & 1) == 0)
      continue;
    if (cpu >= CpuSet::capacity)
      fail("the mask is past the limit of CPU ", CpuSet::capacity - 1, "; shorten it");
    cpus.add(static_cast<int>(cpu));
  }
  if (cpus.empty())
    fail("the mask ", quote(text), " is empty; set a bit for each CPU");
  return cpus;
}

CpuTerm parse_term(std::string_view text) {
  using Domain = CpuTerm::Domain;
  CpuTerm term{.number = {}, .indexes = {}, .text = std::string(text)};
  const std::string lowered = to_lower(text);
  std::string_view rest = lowered;
  if (rest.empty() || rest[0] < 'a' || rest[0] > 'z' || is_mask(rest)) {
    term.indexes = parse_cpu_list(text);
    return term;
  }
  // likwid allows the prefix `L:`. If no domain follows it, the domain is N, the whole node.
  if (rest.starts_with("l:")) {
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

CpuSet parse_cpu_list(std::string_view text) {
  text = trim(text);
  if (is_mask(to_lower(text)))
    return parse_mask(text);
  if (text.size() > 3 && text[0] == '0' && std::ranges::all_of(text, is_digit))
    fail(quote(text), " could be a number or a mask; drop the leading zeros, or start with 0x");
  return parse_set<CpuSet>(text);
}

std::vector<CpuTerm> parse_cpu_expression(std::string_view text) {
  constexpr int max_terms = 256;
  if (std::ranges::count(text, '@') >= max_terms)
    fail("there are more terms than the limit of ", max_terms, "; use a CPU list");
  std::vector<CpuTerm> terms;
  // `split` drops an empty last field. With one more `@`, a value that ends in `@` gets an error.
  const std::string terminated = cat(text, "@");
  for (const std::string_view term : split(terminated, '@'))
    terms.push_back(parse_term(trim(term)));
  return terms;
}

} // namespace gpubind
