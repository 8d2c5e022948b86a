// Works out whether a launcher such as mpirun will start its ranks on this node or on others, as
// far as that can be known before the launcher runs.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

enum class Hosts {
  this_node,
  any,         // on this node and on others, or we cannot tell
  other_nodes, // only on other nodes, as when the launcher runs on a login node
};

// Combines two answers, for a launcher that names its hosts in several places. `earlier` has no
// value when `more` is the first answer.
Hosts add_hosts(std::optional<Hosts> earlier, Hosts more);

// Classifies the hosts in a list such as `node1:4,node2:4`.
Hosts hosts_in_list(std::string_view list);

// Classifies the hosts in a file that has one host on each line.
Hosts hosts_in_file(const std::string& path);

// Returns where mpirun will start its ranks. `named` is what its command line says, if it names any
// hosts. This also looks at host files that variables name, and at the size of the scheduler's
// allocation.
Hosts hosts_of_mpirun(std::optional<Hosts> named, const Environment& environment);

} // namespace gpubind
