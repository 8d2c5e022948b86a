// The pieces that every JSON document is made of. Fields are only ever added within a version.
#pragma once

#include "core/machine.hpp"

#include <nlohmann/json.hpp>

namespace gpubind {

using Json = nlohmann::ordered_json;

constexpr int json_version = 1;

inline std::string dump(const Json& document) {
  return document.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Set>
Json numbers(const Set& set) {
  return std::vector<int>(set.begin(), set.end());
}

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

inline Json gpu_json(const Gpu* gpu) {
  if (gpu == nullptr)
    return {{"pci", nullptr}, {"index", nullptr}, {"uuid", nullptr}, {"vendor", nullptr}};
  return {{"pci", cat(gpu->pci.address)},
          {"index", gpu->index},
          {"uuid", gpu->uuid.empty() ? Json() : Json(gpu->uuid)},
          {"vendor", gpu->vendor->name}};
}

} // namespace gpubind
