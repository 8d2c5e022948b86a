// Helpers for files, directories and descriptors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unistd.h>
#include <utility>
#include <vector>

namespace gpubind {

constexpr size_t mebibyte = size_t{1024} * 1024;

// Owns a file descriptor, and closes it when destroyed. It converts to false if it holds none.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0)
      close(number_);
  }
  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void forget() { number_ = -1; } // lets go of the descriptor without closing it

private:
  int number_;
};

struct Pipe {
  Descriptor reader; // does not block, so a caller may read whenever it likes
  Descriptor writer;
};

// Makes a pipe through which a child's output is read. Throws an Error if that fails.
Pipe make_pipe();

// Reads to the end of the file. Returns nothing, with errno set, if that fails. A file of more than
// `limit` bytes fails with EFBIG. `expected` is the likely size, for which memory is reserved.
std::optional<std::string> read_all(int descriptor, size_t limit, size_t expected = 0);
bool write_all(int descriptor, std::string_view data);

// Reads a file in /proc or /sys, and returns its text without white space around it. Such files are
// often absent, so a file that cannot be read gives an empty text and no error.
std::string read_attribute(const std::string& path, size_t limit = mebibyte);

// Reads a file that the user has written, which must be UTF-8. A byte order mark is removed, but
// line ends are left as they are, and so may be CR LF. Throws an Error if the file cannot be used.
// `what` describes the file in that message, as in "config file".
std::string read_text_file(const std::string& path, size_t limit, std::string_view what);
void write_text_file(const std::string& path, std::string_view text);

// Returns the sorted names in a directory, without those that start with a dot. The list is empty
// if the directory cannot be read.
std::vector<std::string> list_directory(const std::string& path);

bool exists(const std::string& path);
bool is_regular_file(const std::string& path);
std::string read_link(const std::string& path);
std::string real_path(const std::string& path);
std::string directory_of(std::string_view path);

// Puts the working directory in front of a relative path. The file need not exist.
std::string from_root(std::string_view path);

// Whether this process may write the file, or may create it if it does not exist.
bool can_write(const std::string& path);

// Writes to stdout, and throws an Error if that fails.
void print(std::string_view text);

} // namespace gpubind
