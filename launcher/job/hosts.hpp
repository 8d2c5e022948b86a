// On which nodes a launcher such as mpirun starts its ranks, as far as can be told before it runs.
#pragma once

#include "planner/environment.hpp"

namespace gpubind {

enum class Hosts {
  this_node,
  any,         // this node and others, or there is no telling
  other_nodes, // as from a login node
};

// For a launcher that names hosts in several places. `earlier` is nothing at the first.
Hosts add_hosts(std::optional<Hosts> earlier, Hosts more);

// From a list such as `node1:4,node2:4`.
Hosts hosts_in_list(std::string_view list);

// From a file with one host on each line.
Hosts hosts_in_file(const std::string& path);

// Completes what mpirun's command line has `named` with its variables and the scheduler's.
Hosts hosts_of_mpirun(std::optional<Hosts> named, const Environment& environment);

} // namespace gpubind
