// The JSON document of `gpubind status`.
#pragma once

#include "effects/inspect/verdicts.hpp"

namespace gpubind {

std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts);

} // namespace gpubind
