#include "effects/apply/exec.hpp"

#include "base/kernel.hpp"
#include "system/files.hpp"

#include <cerrno>
#include <cstring>

namespace gpubind {

void bind_this_process(const Plan& plan, const Request& request, Remarks& remarks) {
  const Placement& own = plan.own();
  if (const int error = own.cpus == get_affinity() ? 0 : set_affinity(own.cpus))
    remarks.add(Severity::degraded, Code{"affinity-refused"}, "the kernel refuses CPUs ", own.cpus,
                " (", std::strerror(error),
                "), so the program runs unbound; allow sched_setaffinity");
  // Containers commonly forbid memory policies. First touch then gives what `prefer` would.
  if (const int error = set_memory_policy(plan.memory, own.memory_nodes))
    remarks.add(request.memory || request.strict ? Severity::degraded : Severity::reason,
                Code{"memory-policy-refused"}, "the kernel refuses a memory policy (",
                std::strerror(error), "); give the container CAP_SYS_NICE, or pass --memory none");
}

std::vector<std::string> forward_variables(std::vector<std::string> command,
                                           const std::string& path,
                                           const Environment& environment) {
  const std::string real = real_path(path);
  const std::string_view name = base_name(real);
  const bool open_mpi =
      name == "orterun" || (name == "mpirun" && exists(directory_of(real) + "/ompi_info"));
  // It refuses -x beside this way of naming variables.
  if (!open_mpi || environment.has("OMPI_MCA_mca_base_env_list") ||
      std::ranges::count(command, "mca_base_env_list") > 0)
    return command;
  std::vector<std::string> flags;
  for (std::string_view entry : environment.entries()) {
    const std::string variable(take_field(entry, '='));
    if (variable.starts_with("GPUBIND_") || variable == "LD_PRELOAD")
      flags.insert(flags.end(), {"-x", variable});
  }
  // A -x holds for one program only, and a colon starts the next.
  std::vector<std::string> forwarded;
  for (std::string& word : command) {
    const bool starts_program = forwarded.empty() || word == ":";
    forwarded.push_back(std::move(word));
    if (starts_program)
      forwarded.insert(forwarded.end(), flags.begin(), flags.end());
  }
  return forwarded;
}

void become(const std::string& path, std::vector<std::string> command,
            const Environment& environment) {
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  execvpe(path.c_str(), argv.data(), environment.array());
  const int error = errno;
  if (error == ENOENT)
    throw Error(cat("cannot run ", quote(path), ": its interpreter is missing; check its #! line, ",
                    "also for Windows line ends"),
                exit_not_found);
  throw Error(cat("cannot run ", quote(path), ": ", std::strerror(error),
                  "; check the file and its permissions"),
              exit_cannot_run);
}

} // namespace gpubind
