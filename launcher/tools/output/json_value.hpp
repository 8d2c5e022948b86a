// Helpers for building the JSON documents that the subcommands print.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace gpubind {

using Json = nlohmann::ordered_json;

constexpr int json_version = 1;

// Returns the document as one line, with a newline at its end.
std::string dump(const Json& document);

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class Range, class Convert>
Json array_of(const Range& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items)
    array.push_back(convert(item));
  return array;
}

} // namespace gpubind
