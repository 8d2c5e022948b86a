// Looks into a program's file for signs of how it will use GPUs and CPUs. For a native program,
// those are the libraries that it links and the functions that it imports. For a script, they are
// words in its text.
//
// All such reading goes through this file. What we find is only a guess, so its effect is limited:
// it may let a rank see more GPUs, or leave the rank on the CPUs that its launcher gave it. It
// never makes gpubind postpone applying an option, taking a lease or reporting an error.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// Opens a program's file and reads its start. Only a regular file is opened, because opening a
// named pipe would wake up a process that is waiting to write to it.
class ProgramFile {
public:
  // `path` is the file of `command[0]`. If the command is a shell, as in `bash job.sh`, we read the
  // shell's script instead.
  ProgramFile(Words command, const char* path);
  ProgramFile(const ProgramFile&) = delete;
  ProgramFile& operator=(const ProgramFile&) = delete;
  ~ProgramFile();

  [[nodiscard]] bool is_binary() const { return !script_ && start_.starts_with("\177ELF"); }
  [[nodiscard]] bool is_static() const; // a static binary cannot load the shim
  [[nodiscard]] bool is_script() const { return script_ && file_ >= 0; }

  // Returns the first 16 KiB of the script, or the text after `sh -c`. It is empty for a binary.
  [[nodiscard]] std::string_view script() const { return script_ ? start_ : ""; }

  // Returns the facts that follow from the command's name and from the file's contents. `added`
  // holds the user's additions to the table of programs (see `facts_of_name`).
  [[nodiscard]] Facts facts(std::string_view added) const;

private:
  Words command_;
  int file_ = -1;
  size_t size_ = 0;
  bool script_ = false;
  std::string_view start_;
  std::array<char, size_t{16} * 1024> buffer_;
};

// One word of a script, without its quotes. Comments, and the text that `echo` or `printf` prints,
// yield no words.
struct ScriptWord {
  std::string_view before; // the word before it in the same command
  std::string_view text;
  std::string_view rest; // the text that follows the word, up to the end of its command
  bool quoted = false;

  // Returns whether this word unsets LD_PRELOAD, or sets it to a value that leaves the shim out.
  [[nodiscard]] bool drops_shim() const;
};

// Removes the next word from `script` and puts it into `word`. Returns false if no word is left.
// Pass the same `word` to each call, because its old text becomes `before`.
bool take_word(std::string_view& script, ScriptWord& word);

} // namespace gpubind
