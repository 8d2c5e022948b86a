#include "lease/gpu_users.hpp"

#include "common/undo_record.hpp"
#include "os/files.hpp"
#include "os/process.hpp"

#include <fnmatch.h>

namespace gpubind {
namespace {

// Shell patterns for the names of display servers and desktop programs. Of another user's process,
// only the name, the cgroup and the terminal can be read, so those have to decide. The kernel cuts
// a name to 15 characters, which is why long names end in `*` here.
constexpr std::array desktop_name_patterns{
    "x",        "xorg*",    "xwayland",     "xvnc",     "xtigervnc",   "weston", "sway",
    "hyprland", "mutter*",  "gnome-*",      "kwin*",    "plasmashell", "ksms*",  "kded*",
    "sddm*",    "gdm*",     "lightdm*",     "xfwm4",    "cinnamon*",   "marco",  "compiz",
    "picom",    "cosmic-*", "xdg-*",        "nautilus", "firefox*",    "chrome", "chromium*",
    "msedge",   "brave",    "thunderbird*", "code",     "slack",       "zoom",   "kitty",
    "alacritty"};

bool has_desktop_name(const std::string& name) {
  return std::ranges::any_of(desktop_name_patterns, [&](const char* pattern) {
    return fnmatch(pattern, name.c_str(), FNM_CASEFOLD) == 0;
  });
}

// GNOME and KDE run their own services in systemd's session.slice. They run each application in a
// unit named app-*. A job that the user starts in a terminal window is in such a unit too, but
// unlike an application it has a terminal.
bool was_started_by_desktop(const Process& process) {
  const std::string cgroups = read_attribute(process_path(process.pid, "cgroup"));
  const auto is_desktop_unit = [](std::string_view line) {
    return contains(line, "/session.slice/") ||
           (contains(line, "/app.slice/") && base_name(line).starts_with("app-"));
  };
  return std::ranges::any_of(split(cgroups, '\n'), is_desktop_unit) && !process.has_pseudo_terminal;
}

// When in doubt, treat the process as a job. Leaving a GPU unused by mistake does less harm than
// putting two jobs on it.
bool is_desktop_program(const GpuUser& user, const std::vector<GpuUser>& all) {
  const Process process = read_process(user.pid);
  if (process.pid == 0 || is_python(process.name) || !lease_tags_of(user.pid).empty())
    return false;
  // A name is not enough, since somebody's CUDA program may well be called `code` or `x`. The
  // process must also draw, as a browser does even when it computes. GNOME's programs are the
  // exception, because its remote desktop only encodes video.
  const bool draws =
      process.name.starts_with("gnome-") || std::ranges::any_of(all, [&](const GpuUser& other) {
        return other.pid == user.pid && other.renders;
      });
  return (draws && has_desktop_name(process.name)) ||
         (user.renders && was_started_by_desktop(process));
}

} // namespace

GpuUsers job_users(const Machine& machine, std::chrono::seconds limit) {
  GpuUsers found = nvml_users(machine, limit, Uses::all);
  std::erase_if(found.users,
                [all = found.users](const GpuUser& user) { return is_desktop_program(user, all); });
  return found;
}

std::string lease_tags_of(pid_t pid) {
  const Environment environment = read_environment(pid).value_or(Environment());
  const auto record = read_undo_record(environment.variables());
  return record ? std::string(record->lease) : "";
}

bool has_gpu_open(pid_t pid) {
  return std::ranges::any_of(list_directory(process_path(pid, "fd")), [&](const std::string& fd) {
    const std::string target = read_link(process_path(pid, "fd/" + fd));
    return target == "/dev/nvidia-uvm" || target == "/dev/kfd" ||
           target.starts_with("/dev/cambricon");
  });
}

} // namespace gpubind
