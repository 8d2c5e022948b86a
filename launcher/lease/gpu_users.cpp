#include "lease/gpu_users.hpp"

#include "common/undo_record.hpp"
#include "os/files.hpp"
#include "os/process.hpp"

namespace gpubind {
namespace {

// Of another user's process, only the name, the cgroup and the terminal can be read. The kernel
// cuts a name to 15 characters, so a trailing `*` stands for any end.
constexpr std::string_view desktop_names =
    "x,xorg*,xwayland,xvnc,xtigervnc,weston,sway,hyprland,mutter*,gnome-*,kwin*,plasmashell,ksms*,"
    "kded*,sddm*,gdm*,lightdm*,xfwm4,cinnamon*,marco,compiz,picom,cosmic-*,xdg-*,nautilus,"
    "firefox*,chrome,chromium*,msedge,brave,thunderbird*,code,slack,zoom,kitty,alacritty";

bool has_desktop_name(std::string_view name) {
  const std::string lowered = to_lower(name);
  return std::ranges::any_of(split(desktop_names, ','), [&](std::string_view known) {
    return known.ends_with('*') ? lowered.starts_with(known.substr(0, known.size() - 1))
                                : lowered == known;
  });
}

// GNOME and KDE run their own services in session.slice, and each program that they start in a
// unit named app-*. What a terminal window starts is in such a unit too, but has a terminal.
bool was_started_by_desktop(const Process& process) {
  const std::string cgroups = read_attribute(process_path(process.pid, "cgroup"));
  const auto is_desktop_unit = [](std::string_view line) {
    return contains(line, "/session.slice/") ||
           (contains(line, "/app.slice/") && base_name(line).starts_with("app-"));
  };
  return std::ranges::any_of(split(cgroups, '\n'), is_desktop_unit) && !process.has_pseudo_terminal;
}

// In doubt it is a job: a GPU that is wrongly left idle does less harm than one wrongly shared.
bool is_desktop_program(const GpuUser& user, const std::vector<GpuUser>& all) {
  const Process process = read_process(user.pid);
  if (process.pid == 0 || is_python(process.name) || lease_tag_of(user.pid))
    return false;
  // Somebody's CUDA program may well be called `code` or `x`. A browser draws as well, and GNOME's
  // remote desktop only encodes video.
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

std::optional<std::string> lease_tag_of(pid_t pid) {
  const Environment environment = read_environment(pid).value_or(Environment());
  const auto record = read_undo_record(environment.variables());
  return record && record->leased ? std::optional<std::string>(record->lease) : std::nullopt;
}

bool has_gpu_open(pid_t pid) {
  return std::ranges::any_of(list_directory(process_path(pid, "fd")), [&](const std::string& fd) {
    const std::string target = read_link(process_path(pid, "fd/" + fd));
    return target == "/dev/nvidia-uvm" || target == "/dev/kfd" ||
           target.starts_with("/dev/cambricon");
  });
}

} // namespace gpubind
