// The note that a follower leaves for its children, with masks larger than this machine has.

#include "common/kernel.hpp"
#include "common/record.hpp"
#include "follow/origin.hpp"
#include "planner/text.hpp"

#include <catch2/catch.hpp>

using namespace gpubind;

namespace {

// The origin that a child finds, or why it finds none. The parent's record has `pool`.
std::string origin_found(const CpuSet& origin, const CpuSet& pool, const CpuSet& childs_pool) {
  if (!publish_origin({origin, get_affinity(), true, false}, pool))
    return "not published";
  const std::string record = cat(record_variable, "=v1;pool=", childs_pool);
  const std::array<const char*, 2> environment{record.c_str(), nullptr};
  Origin found;
  const bool read = read_origin(found, Variables(environment.data()));
  forget_published_origin();
  CHECK(!has_origin());
  return read && found.children_stay ? cat(found.cpus) : "not read";
}

// The CPUs up to this process's last, and those of the list.
CpuSet own_and(std::string_view list) {
  return *CpuSet::parse(cat("0-", std::ranges::max(get_affinity()), ",", list));
}

} // namespace

TEST_CASE("a child finds the mask that its parent had on a large machine") {
  for (const char* list : {"0", "1100-1163", "2046"}) {
    const CpuSet origin = own_and(list);
    CHECK(origin_found(origin, {}, {}) == cat(origin));
  }
}

TEST_CASE("an intricate mask is found only if it is the job's pool") {
  for (const char* list : {"1100-1110,1200-1210", "2047", "8191"}) {
    const CpuSet origin = own_and(list);
    CHECK(origin_found(origin, origin, origin) == cat(origin));
    CHECK(origin_found(origin, origin, own_and("1100")) == "not read");
    CHECK(origin_found(origin, {}, {}) == "not published");
  }
}
