// Files, directories and descriptors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unistd.h>
#include <utility>
#include <vector>

namespace gpubind {

constexpr size_t mebibyte = size_t{1024} * 1024;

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
  void forget() { number_ = -1; } // without closing it

private:
  int number_;
};

// Nothing, with errno set, if reading fails or there are more than `limit` bytes (EFBIG).
std::optional<std::string> read_all(int descriptor, size_t limit, size_t expected = 0);
bool write_all(int descriptor, std::string_view data);

// For the kernel's files, where absence is an answer: the trimmed text, or an empty one.
std::string read_attribute(const std::string& path, size_t limit = mebibyte);

// For a user's files: decodes the text, or fails with a message that calls the file `what`.
std::string read_text_file(const std::string& path, size_t limit, std::string_view what);
void write_text_file(const std::string& path, std::string_view text);

// UTF-8 with no byte order mark and with plain newlines, from whatever an editor saved.
std::string decode_text(std::string bytes);

// Sorted names; empty if the directory cannot be read.
std::vector<std::string> list_directory(const std::string& path);

bool exists(const std::string& path);
bool is_regular_file(const std::string& path);
std::string read_link(const std::string& path);
std::string real_path(const std::string& path);
std::string from_root(std::string_view path); // a relative one starts at the working directory
bool can_write(const std::string& path);      // the file, or else a new one there
std::string directory_of(std::string_view path);

// Writes to stdout, and fails if that does.
void print(std::string_view text);

} // namespace gpubind
