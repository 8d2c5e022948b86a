// Every JSON document that gpubind prints. Fields are only ever added within a version.
#pragma once

#include "core/plan/plan.hpp"
#include "effects/inspect/doctor.hpp"
#include "effects/inspect/verdicts.hpp"

namespace gpubind {

std::string plan_json(const Plan& plan, const Remarks& remarks);
std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts);
std::string doctor_json(const std::vector<Check>& checks, bool healthy);

} // namespace gpubind
