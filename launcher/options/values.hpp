// Parsers for the common kinds of value, for use as `Option::parse`. Each template stores the value
// in the member `Field` of the Request.
#pragma once

#include "options/options.hpp"
#include "planner/lists.hpp"

namespace gpubind::values {

// The two usual values of `Option::commands`.
constexpr std::string_view placing = "run,plan";
constexpr std::string_view every = "run,plan,status,fix,doctor,selftest,bandwidth";

inline int whole_number(std::string_view text, int least, int most) {
  const auto number = parse_number(text);
  if (!number || *number < least || *number > most)
    fail(quote(text), " is out of range or no number; give a whole number from ", least,
         " to the limit of ", most);
  return *number;
}

template <auto Field, int Most, int Least = 1>
void number(Request& request, std::string_view text) {
  request.*Field = whole_number(text, Least, Most);
}

template <auto Field>
void toggle(Request& request, std::string_view text) {
  const auto on = parse_switch(text);
  if (!on)
    fail(quote(text), " is neither on nor off; use 1 or 0, true or false, yes or no");
  request.*Field = *on;
}

template <auto Field, Mode T>
void choice(Request& request, std::string_view text) {
  const auto mode = parse_mode<T>(replace_all(text, "_", "-"));
  if (!mode)
    fail(quote(text), " is no choice here; use one of ", replace_all(words_of(T{}), "|", ", "));
  const T chosen = *mode;
  request.*Field = chosen;
}

template <auto Field>
void path(Request& request, std::string_view text) {
  request.*Field = text;
}

template <auto Field>
void set(Request& request, std::string_view text) {
  request.*Field = parse_set<std::remove_reference_t<decltype(request.*Field)>>(text);
}

// Splits a list of GPUs into their names. A name is an index, a UUID or a PCI address. A range such
// as `0-3` is expanded into its indexes.
std::vector<std::string> gpu_names(std::string_view text);

} // namespace gpubind::values
