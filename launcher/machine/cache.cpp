#include "machine/cache.hpp"

#include "machine/serial.hpp"
#include "machine/sysfs.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/environment.hpp"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

namespace gpubind {
namespace {

constexpr std::string_view format = "gpubind-hardware 2";

// The boot id covers reboots and other nodes; the rest covers hotplug.
std::optional<uint64_t> hardware_key(const std::string& root) {
  const std::string boot = read_attribute("/proc/sys/kernel/random/boot_id");
  if (boot.empty())
    return std::nullopt;
  uint64_t key = fingerprint(root, fingerprint(boot));
  key = fingerprint(read_attribute("/sys/devices/system/cpu/online"), key);
  key = fingerprint(read_attribute("/sys/devices/system/node/has_memory"), key);
  for (const std::string& device : list_directory(pci_directory(root)))
    key = fingerprint(device, key);
  return key;
}

} // namespace

HardwareCache::HardwareCache(const std::string& directory, const std::string& root)
    : root_(root), path_(cat(directory, "/gpubind-", geteuid(), "-", host_name(), ".hardware")),
      key_(hardware_key(root)) {}

std::string HardwareCache::header(std::string_view body) const {
  return cat(format, " ", key_.value_or(0), " ", fingerprint(body));
}

// Ranks start together, and one search serves them all. The lock is only a hint: one that is not
// the user's own is ignored, and nobody waits long.
Machine HardwareCache::get(const std::function<Machine()>& discover) const {
  constexpr int pause_microseconds = 4000;
  constexpr int max_pauses = 500;
  std::optional<Machine> machine = load();
  if (machine)
    return std::move(*machine);
  const std::string lock_path = path_ + ".lock";
  const Descriptor lock(
      open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  struct stat status {};
  const bool own_lock = lock && fstat(lock.get(), &status) == 0 && status.st_uid == geteuid();
  for (int pauses = 0; own_lock && !machine && pauses < max_pauses; ++pauses) {
    const bool held = flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (held)
      usleep(pause_microseconds);
    machine = load();
    if (!held)
      break;
  }
  if (!machine) {
    machine = discover();
    store(*machine);
  }
  if (own_lock)
    unlink(lock_path.c_str());
  return std::move(*machine);
}

std::optional<Machine> HardwareCache::load() const {
  // The directory may be anyone's to write, so the name may be a link or a FIFO.
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (!key_ || !file || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return std::nullopt;
  const std::string text = read_all(file.get(), 4 * mebibyte).value_or("");
  std::string_view body = text;
  const std::string_view first_line = take_field(body, '\n');
  return first_line == header(body) ? deserialise(body) : std::nullopt;
}

void HardwareCache::store(const Machine& machine) const {
  const std::string body = serialise(machine);
  const std::string text = cat(header(body), "\n", body);
  rlimit size_limit{}; // writing past it would raise SIGXFSZ
  getrlimit(RLIMIT_FSIZE, &size_limit);
  if (!key_ || key_ != hardware_key(root_) || text.size() > size_limit.rlim_cur)
    return;
  std::string temporary = path_ + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (file && (!write_all(file.get(), text) || std::rename(temporary.c_str(), path_.c_str()) != 0))
    unlink(temporary.c_str());
}

} // namespace gpubind
