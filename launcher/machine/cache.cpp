#include "machine/cache.hpp"

#include "common/kernel.hpp"
#include "machine/sysfs.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "planner/environment.hpp"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

namespace gpubind {
namespace {

constexpr std::string_view format = "gpubind-hardware 3";

// Returns a hash that changes whenever the hardware may have changed. The boot id changes with a
// reboot, and differs between nodes. The lists of CPUs, memory nodes and PCI devices change when
// one is added or removed while the machine runs.
std::optional<uint64_t> hardware_key(const std::string& root) {
  const uint64_t boot = boot_fingerprint();
  if (boot == 0)
    return std::nullopt;
  uint64_t key = fingerprint(root, boot);
  key = fingerprint(read_attribute("/sys/devices/system/cpu/online"), key);
  key = fingerprint(read_attribute("/sys/devices/system/node/has_memory"), key);
  // A large node has hundreds of PCI devices. We add up the hashes of their names, because a sum
  // does not depend on the order, and so we need not collect and sort the names.
  const std::unique_ptr<DIR, int (*)(DIR*)> devices(opendir(pci_directory(root).c_str()), closedir);
  while (const dirent* device = devices ? readdir(devices.get()) : nullptr)
    key += fingerprint(device->d_name);
  return key;
}

} // namespace

Cache::Cache(const MachineSource& source, std::string_view kind)
    : root_(source.root),
      path_(cat(source.cache_directory, "/gpubind-", geteuid(), "-", host_name(), ".", kind)) {
  if (source.cache_directory.empty())
    return;
  static const std::optional<uint64_t> key = hardware_key(root_); // computed once per process
  key_ = key;
}

std::string Cache::header(std::string_view body) const {
  return cat(format, " ", key_.value_or(0), " ", fingerprint(body));
}

// The lock file only saves the ranks from all discovering at once. So if it belongs to another
// user, we ignore it and do not wait.
Cache::Found Cache::get(const std::function<std::string()>& discover, std::chrono::seconds max_wait,
                        const Check& check) const {
  constexpr int pause_microseconds = 4000;
  if (!key_)
    return {discover(), false};
  std::optional<std::string> text = load(check);
  if (text)
    return {std::move(*text), true};
  const std::string lock_path = path_ + ".lock";
  const Descriptor lock(
      open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  struct stat status {};
  const bool own_lock = lock && fstat(lock.get(), &status) == 0 && status.st_uid == geteuid();
  for (const int64_t end = now() + max_wait.count() * second; own_lock && !text && now() < end;) {
    const bool held = flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (held)
      usleep(pause_microseconds);
    text = load(check);
    if (!held)
      break;
  }
  Found found{text ? *text : discover(), true};
  // While we were discovering, another process may have given up waiting for us and stored a result
  // of its own. We then use that result, so that all the ranks have the same one.
  if (const auto other = text ? std::nullopt : load(check))
    found.text = *other;
  else if (!text)
    found.stored = store(found.text);
  if (own_lock)
    unlink(lock_path.c_str());
  return found;
}

std::optional<std::string> Cache::load(const Check& check) const {
  // Other users may be able to write to the directory, so the name could be a symbolic link or a
  // named pipe. We accept only a regular file that we own and that nobody else may write.
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return std::nullopt;
  const std::optional<std::string> text = read_all(file.get(), 4 * mebibyte);
  if (!text)
    return std::nullopt;
  std::string_view body = *text;
  const std::string_view first_line = take_field(body, '\n');
  const std::chrono::seconds unused_for(time(nullptr) - status.st_mtime);
  if (first_line != header(body) || !check(body, unused_for))
    return std::nullopt;
  if (unused_for.count() > 60)
    futimens(file.get(), nullptr);
  return std::string(body);
}

bool Cache::store(std::string_view body) const {
  const std::string text = cat(header(body), "\n", body);
  rlimit size_limit{}; // writing past `ulimit -f` would raise SIGXFSZ
  getrlimit(RLIMIT_FSIZE, &size_limit);
  if (key_ != hardware_key(root_) || text.size() > size_limit.rlim_cur)
    return false;
  std::string temporary = path_ + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  const bool stored =
      file && write_all(file.get(), text) && std::rename(temporary.c_str(), path_.c_str()) == 0;
  if (file && !stored)
    unlink(temporary.c_str());
  return stored;
}

} // namespace gpubind
