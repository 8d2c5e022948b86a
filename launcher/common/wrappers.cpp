#include "common/wrappers.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace gpubind {
namespace {

bool is_assignment(std::string_view word) {
  if (word.find('=') == std::string_view::npos)
    return false;
  const std::string_view name = take_field(word, '=');
  const bool plain =
      std::ranges::all_of(name, [](char c) { return c == '_' || (c >= 'A' && c <= 'Z'); });
  return plain && (name.ends_with("_VISIBLE_DEVICES") || name == "ZE_AFFINITY_MASK");
}

} // namespace

bool assigns_gpu_list(std::string_view text) {
  bool only_text = false; // the rest of this command is printed, or is a comment
  bool comment = false;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(" \t\n;&|()"), text.size());
    const std::string_view word(text.data(), end);
    if (!only_text && !comment && is_assignment(word))
      return true;
    const char separator = end < text.size() ? text[end] : '\n';
    comment = (comment || word.starts_with('#')) && separator != '\n';
    only_text = (only_text || word == "echo" || word == "printf") &&
                (separator == ' ' || separator == '\t' || separator == '(' || separator == ')');
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return false;
}

__attribute__((noinline)) bool script_assigns_gpu_list(const char* path, bool any_text) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (file < 0)
    return false;
  std::array<char, size_t{16} * 1024> buffer;
  // By position, so that nothing is taken from a pipe or a terminal.
  const bool wanted =
      any_text || (pread(file, buffer.data(), 2, 0) == 2 && buffer[0] == '#' && buffer[1] == '!');
  const ssize_t size = wanted ? pread(file, buffer.data(), buffer.size(), 0) : 0;
  close(file);
  return size > 0 && assigns_gpu_list({buffer.data(), static_cast<size_t>(size)});
}

bool writes_gpu_list(Words command) {
  if (command.empty())
    return false;
  const Words arguments = command.subspan(1);
  if (base_name(command[0]) == "env")
    return std::ranges::any_of(arguments, is_assignment);
  if (!facts_of_name(command[0], {}, "").has(Fact::shell))
    return false;
  bool inline_text = false;
  for (const char* argument : arguments) {
    const std::string_view word = argument;
    if (word.starts_with('-'))
      inline_text = inline_text || (!word.starts_with("--") && word.ends_with('c'));
    else if (inline_text)
      return assigns_gpu_list(word);
    else if (word != "pipefail") // the value of -o
      return !word.starts_with("/dev/") && script_assigns_gpu_list(argument, true);
  }
  return false;
}

} // namespace gpubind
