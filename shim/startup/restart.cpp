#include "startup/restart.hpp"

#include "ask/answer.hpp"
#include "common/build_config.hpp"
#include "common/executable.hpp"
#include "common/kernel.hpp"
#include "common/rank.hpp"
#include "interpose/elf.hpp"
#include "process/state.hpp"

#include <sys/auxv.h>
#include <unistd.h>
#include <utility>

namespace gpubind {
namespace {

// With the NUL that ends it.
std::string_view as_change(const Writer& text) {
  return {text.c_str(), text.text().size() + 1};
}

// Does nothing if the variable is set already.
void restart_with(std::string_view variable, Words command, const char* const* environment) {
  std::array<char, 32> buffer{};
  Writer change(buffer);
  change << variable << "=1";
  if (!Variables(environment).get(variable))
    restart(restart_arguments(command), environment, as_change(change));
}

bool imports_offload_choice(const Object& object) {
  const Object::Symbol* symbols = object.symbols();
  const char* strings = object.strings();
  for (const auto references : {object.call_references(), object.data_references()})
    for (const Object::Relocation& reference : references)
      if (const Object::Symbol& symbol = symbols[ELF64_R_SYM(reference.r_info)];
          symbol.st_shndx == SHN_UNDEF && sets_offload_device(strings + symbol.st_name))
        return true;
  return false;
}

} // namespace

Words restart_arguments(Words command) {
  const char* path = executed_path();
  struct stat named {};
  struct stat running {};
  // With no interpreter base, the loader itself was the command, perhaps with options.
  if (path == nullptr || getauxval(AT_BASE) == 0 || !read_status(path, named))
    return {};
  if (!read_status("/proc/self/exe", running) ||
      (named.st_dev == running.st_dev && named.st_ino == running.st_ino))
    return command;
  // For a script, the kernel has put the interpreter and its argument in front.
  const auto script = std::ranges::find(command.subspan(1), std::string_view(path));
  return {script, command.end()};
}

void restart(Words arguments, const char* const* environment, std::string_view changes) {
  const Pages<const char*> entries(count_entries(environment) + std::ranges::count(changes, '\0') +
                                   1);
  if (!entries || arguments.empty())
    return;
  const char** end = copy_environment(environment, entries.items().data(), [&](const char* entry) {
    for (std::string_view rest = changes; !rest.empty();)
      if (std::string_view change = take_field(rest, '\0');
          Variables::defines(entry, take_field(change, '=')))
        return false;
    return true;
  });
  while (!changes.empty())
    if (const std::string_view change = take_field(changes, '\0');
        change.find('=') != std::string_view::npos)
      *end++ = change.data();
  const Variables next(entries.items().data());
  if (!find_rank(next, parse_record(next.text(record_variable)).value_or(Record{}).seen))
    execve(executed_path(), const_cast<char* const*>(arguments.data()),
           const_cast<char* const*>(entries.items().data()));
}

void leave_preload(Words command, const char* const* environment) {
  std::string_view preloads = Variables(environment).text("LD_PRELOAD");
  const Pages<char> buffer(preloads.size() + sizeof "LD_PRELOAD=");
  if (!buffer)
    return;
  Writer change(buffer.items());
  change << "LD_PRELOAD";
  bool has_shim = false;
  for (std::string_view separator = "="; !preloads.empty();)
    for (std::string_view paths = take_field(preloads, ':'); !paths.empty();)
      if (const std::string_view path = take_field(paths, ' '); base_name(path) == shim_name)
        has_shim = true;
      else if (!path.empty())
        change << std::exchange(separator, ":") << path;
  if (has_shim)
    restart(restart_arguments(command), environment, as_change(change));
}

void mark_multi_prog_step(Words command, const char* const* environment) {
  restart_with(multi_prog_variable, command, environment);
}

void mark_offloading_libraries(Words command, const char* const* environment) {
  // Most programs have neither runtime, and that is quick to see.
  const auto is_runtime = [](const Object& object) {
    return object.definition("omp_set_default_device") != nullptr ||
           object.definition("acc_set_device_num") != nullptr;
  };
  if (find_object(is_runtime) && find_object(imports_offload_choice))
    restart_with(picks_device_variable, command, environment);
}

} // namespace gpubind
