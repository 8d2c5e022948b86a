#include "os/files.hpp"

#include "planner/error.hpp"

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <dirent.h>
#include <fcntl.h>
#include <memory>
#include <nlohmann/json.hpp>
#include <sys/stat.h>

namespace gpubind {
namespace {

bool is_utf8(const std::string& bytes) try {
  // The JSON library refuses to write a string that is not valid UTF-8. iconv could tell too, but
  // in a conda environment its header is that of a library which a launch would then have to load.
  nlohmann::json(bytes).dump();
  // UTF-16 has a zero byte in every ASCII character, and would otherwise pass for UTF-8. One zero
  // byte at the end is fine, since hwloc's exported XML counts that as part of its length.
  return bytes.find('\0') >= bytes.size() - 1;
} catch (const nlohmann::json::type_error&) {
  return false;
}

} // namespace

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail("cannot make a pipe: ", std::strerror(errno), "; raise the limit on open files");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::optional<std::string> read_all(int descriptor, size_t limit, size_t expected) {
  std::string data;
  data.reserve(expected);
  std::array<char, 4096> block{};
  while (true) {
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count == 0)
      return data;
    if (count < 0 && errno != EINTR)
      return std::nullopt;
    data.append(block.data(), std::max<ssize_t>(count, 0));
    if (data.size() > limit) {
      errno = EFBIG;
      return std::nullopt;
    }
  }
}

bool write_all(int descriptor, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count = write(descriptor, data.data(), data.size());
    if (count < 0 && errno != EINTR)
      return false;
    data.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

std::string read_attribute(const std::string& path, size_t limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? std::string(trim(read_all(file.get(), limit).value_or(""))) : "";
}

std::string read_text_file(const std::string& path, size_t limit, std::string_view what) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  std::optional<std::string> bytes;
  if (file && fstat(file.get(), &status) == 0) {
    errno = EFBIG;
    if (std::cmp_less_equal(status.st_size, limit))
      bytes = read_all(file.get(), limit, status.st_size);
  }
  if (bytes && !is_utf8(*bytes))
    fail(what, " ", quote(path),
         " is not UTF-8 text, and may be UTF-16 or Latin-1; save it as UTF-8");
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (bytes)
    return std::move(
        bytes->erase(0, bytes->starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
  const int error = errno;
  if (error == EFBIG)
    fail(what, " ", quote(path), " is larger than the limit of ", limit / mebibyte,
         " MiB; check that it is the right file");
  fail("cannot read ", what, " ", quote(path), ": ", std::strerror(error),
       "; check the path and its permissions");
}

void write_text_file(const std::string& path, std::string_view text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file || !write_all(file.get(), text)) {
    const int error = errno;
    fail("cannot write ", quote(path), ": ", std::strerror(error), "; choose another path");
  }
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  if (!directory)
    return names;
  while (const dirent* entry = readdir(directory.get()))
    if (entry->d_name[0] != '.')
      names.emplace_back(entry->d_name);
  std::ranges::sort(names);
  return names;
}

bool exists(const std::string& path) {
  return access(path.c_str(), F_OK) == 0;
}

bool is_regular_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string read_link(const std::string& path) {
  std::array<char, PATH_MAX> target{};
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return {target.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

std::string from_root(std::string_view path) {
  return path.starts_with('/') ? cat(path) : cat(real_path("."), "/", path);
}

bool can_write(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0)
    return !S_ISDIR(status.st_mode) && access(path.c_str(), W_OK) == 0;
  return errno == ENOENT && access(directory_of(from_root(path)).c_str(), W_OK) == 0;
}

std::string directory_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "." : std::string(path.substr(0, slash));
}

void print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text))
    fail("cannot write the output: ", std::strerror(errno), "; check where it is redirected");
}

} // namespace gpubind
