// Parses the templates of --env, such as `LOG=run.{rank}.log`, and fills in their placeholders.

#include "planner/steps.hpp"

#include "planner/lists.hpp"

namespace gpubind {
namespace {

struct Placeholder {
  std::string_view name;
  std::string (*value)(const TemplateValues& values);
};

using Values = TemplateValues;

// Returns the global rank or size as text, and fails if the job launcher does not tell it.
std::string global_number(std::optional<int> number, std::string_view what) {
  if (!number)
    fail("--env: the job launcher does not tell the global ", what, "; use {", what,
         "}, which counts on this node");
  return cat(*number);
}

// clang-format off
constexpr std::array<Placeholder, 14> placeholders{{
  {"rank", [](const Values& v) { return cat(v.rank.rank.value_or(LocalRank{})); }},
  {"size", [](const Values& v) { return cat(v.size); }},
  {"global_rank", [](const Values& v) { return global_number(v.global.rank, "rank"); }},
  {"global_size", [](const Values& v) { return global_number(v.global.size, "size"); }},
  {"gpu", [](const Values& v) { return v.rank.gpus.empty() ? "" : v.rank.gpus[0].name; }},
  {"gpus", [](const Values& v) { return join(v.rank.gpus, ",", &GrantedGpu::name); }},
  {"device", [](const Values& v) { return cat(static_cast<int>(v.rank.home)); }},
  {"pci", [](const Values& v) { return join(v.rank.gpus, ",", identify); }},
  {"cpus", [](const Values& v) { return cat(v.rank.cpus); }},
  {"cores", [](const Values& v) { return cat(v.rank.cores); }},
  {"numa", [](const Values& v) { return cat(v.rank.memory_nodes); }},
  {"nic", [](const Values& v) { return v.rank.nic == nullptr ? "" : v.rank.nic->name; }},
  {"nics", [](const Values& v) { return join(v.rank.nics, ",", &Nic::name); }},
  {"newline", [](const Values&) { return cat("\n"); }},
}};
// clang-format on

bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (lower(c) >= 'a' && lower(c) <= 'z');
}

// If `text` starts with `{word}`, returns that word. Otherwise returns an empty string.
std::string_view braced_word(std::string_view text) {
  if (text.size() < 3 || text[0] != '{' || is_digit(text[1]))
    return {};
  const size_t end =
      std::ranges::find_if_not(text.substr(1).begin(), text.end(), is_word_character) -
      text.begin();
  return text.substr(end).starts_with('}') ? text.substr(1, end - 1) : "";
}

} // namespace

VariableTemplate parse_template(std::string_view text) {
  if (text.size() > max_list_size)
    fail("the text is longer than the limit of ", max_list_size / 1024, " KiB; shorten it");
  std::string_view value = text;
  const std::string_view name = trim(take_field(value, '='));
  if (!contains(text, "=") || name.empty() || is_digit(name[0]) ||
      !std::ranges::all_of(name, is_word_character))
    fail(quote(text), " names no variable; write NAME=TEMPLATE, as in LOG=run.{rank}.log");
  if (name.starts_with("GPUBIND_"))
    fail(name, " is gpubind's own variable; give the option itself");
  // Expand the template once with dummy values, so that an unknown placeholder fails right away.
  expand_template(value, {Placement{}});
  return {std::string(name), std::string(value)};
}

// Only a word in braces is a placeholder. Other braces, as in JSON or in a shell's `${HOME}`, are
// plain text. Doubled braces escape a placeholder, so `{{rank}}` gives `{rank}`.
std::string expand_template(std::string_view text, const TemplateValues& values) {
  std::string out;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    const std::string_view inner = rest[0] == '{' ? braced_word(rest.substr(1)) : "";
    const std::string_view word = at > 0 && text[at - 1] == '$' ? "" : braced_word(rest);
    if (!inner.empty() && rest.substr(inner.size() + 3).starts_with('}')) {
      out += cat("{", inner, "}");
      at += inner.size() + 4;
    } else if (word.empty()) {
      out += text[at++];
    } else {
      const auto* known = std::ranges::find(placeholders, to_lower(word), &Placeholder::name);
      if (known == placeholders.end())
        fail(quote(cat("{", word, "}")), " is no placeholder; double its braces, or use one of ",
             join(placeholders, ", ", &Placeholder::name));
      out += known->value(values);
      at += word.size() + 2;
    }
  }
  return out;
}

} // namespace gpubind
