// The JSON documents of `gpubind status` and `gpubind fix`.
#pragma once

#include "effects/lease/listing.hpp"
#include "effects/repair/repair.hpp"

namespace gpubind {

std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts,
                        const std::vector<LeaseListing>& leases);

std::string fix_json(const Mending& mending, bool dry_run);

} // namespace gpubind
