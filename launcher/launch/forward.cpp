#include "launch/exec.hpp"

#include "job/program.hpp"
#include "os/files.hpp"
#include "planner/text.hpp"

namespace gpubind {
namespace {

using Line = std::vector<std::string>;

std::vector<std::string_view> our_variables(const Environment& environment) {
  std::vector<std::string_view> names;
  for (std::string_view entry : environment.entries())
    if (const auto name = take_field(entry, '=');
        name.starts_with("GPUBIND_") || name == "LD_PRELOAD")
      names.push_back(name);
  return names;
}

// Open MPI passes only its own variables on to other nodes.
void forward_through_open_mpi(Line& command, Environment& environment) {
  const std::vector<std::string_view> names = our_variables(environment);
  // It refuses -x beside this way of naming variables.
  const std::string separator(
      environment.get("OMPI_MCA_mca_base_env_list_delimiter").value_or(";"));
  const std::string list = separator + join(names, separator);
  if (const auto key = std::ranges::find(command, "mca_base_env_list"); key < command.end() - 1) {
    key[1] += list;
    return;
  }
  if (constexpr const char* name = "OMPI_MCA_mca_base_env_list"; environment.has(name))
    return environment.set(name, cat(environment.text(name), list));
  // A -x holds for one program only, and a colon starts the next.
  Line forwarded;
  for (std::string& word : command) {
    const bool starts_program = forwarded.empty() || word == ":";
    forwarded.push_back(std::move(word));
    for (const std::string_view name : starts_program ? names : decltype(names){})
      forwarded.insert(forwarded.end(), {"-x", std::string(name)});
  }
  command = std::move(forwarded);
}

// Slurm's --export takes ALL, NONE, or the names of the only variables to pass on.
std::string widen_export(std::string_view value, const Environment& environment) {
  const std::string plain = to_lower(trim(value));
  if (has_field(plain, "all"))
    return std::string(value);
  const std::string ours = join(our_variables(environment), ",");
  return plain == "none" || plain == "nil" ? ours : cat(value, ",", ours);
}

void forward_through_srun(Line& command, Environment& environment) {
  for (const char* name : {"SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"})
    if (environment.has(name))
      environment.set(name, widen_export(environment.text(name), environment));
  constexpr std::string_view flag = "--export=";
  for (size_t i = 1; i < command.size(); ++i) {
    std::string& word = command[i];
    if (word.starts_with(flag))
      word = cat(flag, widen_export(word.substr(flag.size()), environment));
    else if (command[i - 1] == "--export")
      word = widen_export(word, environment);
    else if (!word.starts_with('-') && search_program(word, environment).executable)
      break; // the rest are the program's arguments
  }
}

} // namespace

void forward_variables(Line& command, const std::string& path, Environment& environment) {
  const std::string real = real_path(path);
  const std::string_view name = base_name(real);
  if (name == "orterun" || (name == "mpirun" && exists(directory_of(real) + "/ompi_info")))
    forward_through_open_mpi(command, environment);
  else if (name == "srun")
    forward_through_srun(command, environment);
}

} // namespace gpubind
