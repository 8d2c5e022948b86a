#include "api/options.hpp"

#include "core/error.hpp"

#include <getopt.h>

namespace gpubind {
namespace {

std::string_view without_dashes(std::string_view word) {
  return word.substr(std::min(word.find_first_not_of('-'), word.size()));
}

const Option* option_in(std::string_view word) {
  return word == "-v" ? find_option("verbose") : find_option(without_dashes(take_field(word, '=')));
}

// getopt keeps its place in globals, which belong to the program that calls the library.
struct GetoptState {
  int index = optind;
  int errors = opterr;
  int unknown = optopt;
  char* argument = optarg;

  ~GetoptState() {
    std::tie(optind, opterr, optopt, optarg) = std::tie(index, errors, unknown, argument);
  }
};

} // namespace

std::vector<std::string> split_options(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace_if(
      spaced, [](char c) { return c == '\t' || c == '\r' || c == '\n'; }, ' ');
  std::vector<std::string> words;
  bool in_list = false;
  for (std::string_view rest : split(spaced, ' '))
    while (!rest.empty()) {
      const bool comma_follows = contains(rest, ",");
      const std::string_view piece = take_field(rest, ',');
      const Option* last = words.empty() ? nullptr : option_in(words.back());
      const bool has_value = last != nullptr && contains(words.back(), "=");
      if (last != nullptr && !last->value.empty() && !has_value && !piece.starts_with("--"))
        words.back() += cat("=", piece);
      else if (in_list && has_value && option_in(piece) == nullptr && !contains(piece, "=") &&
               !has_field("on,off", to_lower(piece)))
        words.back() += cat(",", piece);
      else if (!piece.empty())
        words.emplace_back(piece);
      in_list = comma_follows;
    }
  return words;
}

Arguments parse_options(const std::vector<std::string>& words, Command command) {
  std::vector<std::string> line{"gpubind"};
  if (command != Command::run)
    line.emplace_back(name_of(command));
  for (const std::string& word : words) {
    const Option* option = option_in(word);
    const size_t equals = std::min(word.find('='), word.size());
    if (option == nullptr)
      fail("unknown option ", quote(word.substr(0, equals)),
           suggest_option(to_lower(without_dashes(word.substr(0, equals))), ""));
    if (equals == word.size() && !option->value.empty())
      fail(option->name, " needs a value; write ", option->name, "=", option->value);
    line.push_back(cat("--", option->name, word.substr(equals)));
  }
  std::vector<char*> argv(line.size() + 1);
  std::ranges::transform(line, argv.begin(), [](std::string& word) { return word.data(); });
  const GetoptState callers;
  return parse_arguments(std::span(argv).first(line.size()));
}

} // namespace gpubind
