// Tells Intel MPI's default binding from one that the user has asked for.

#include "job/adapter.hpp"

#include "os/process.hpp"

namespace gpubind {

// Intel MPI tells each rank its mask in I_MPI_PIN_INFO. If the process has other CPUs, somebody has
// bound it again since. The ranks also inherit any variable with which the user chose a binding,
// such as I_MPI_PIN_DOMAIN. The binding is the default if there is no such variable, and mpiexec's
// command line has neither a binding option nor a binder such as taskset.
bool has_intel_mpi_default_binding(const Job& job, const Ancestor* mpiexec) {
  if (!job.environment.has("I_MPI_PIN_MAPPING") ||
      CpuSet::parse(job.environment.text("I_MPI_PIN_INFO")) != job.cpus)
    return false;
  for (std::string_view entry : job.environment.entries())
    if (const std::string_view name = take_field(entry, '=');
        (name.starts_with("I_MPI_PIN_") && !name.starts_with("I_MPI_PIN_RESPECT_") &&
         !has_field("I_MPI_PIN_MAPPING,I_MPI_PIN_INFO,I_MPI_PIN_UNIQUE", name)) ||
        name.starts_with("I_MPI_OFFLOAD_PIN"))
      return false;
  return mpiexec == nullptr ||
         std::ranges::none_of(read_command(mpiexec->process.pid), [](const std::string& word) {
           return has_field("-binding,--binding,-bind-to,--bind-to,taskset,numactl",
                            base_name(word));
         });
}

} // namespace gpubind
