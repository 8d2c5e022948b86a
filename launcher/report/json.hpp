// Every JSON document that gpubind prints. Fields are only ever added within a version.
#pragma once

#include "inspect/doctor.hpp"
#include "inspect/verdicts.hpp"
#include "plan/plan.hpp"

namespace gpubind {

std::string plan_json(const Plan& plan, const Remarks& remarks);
std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts);
std::string doctor_json(const std::vector<Check>& checks, bool healthy);

} // namespace gpubind
