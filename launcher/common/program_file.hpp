// What a program's file tells of it: what it links and imports, or the text of a script.
//
// This is the one place where such files are read. What is found may show a rank more GPUs, or
// leave it on its launcher's CPUs. It never puts off an option, a lease or an error.
#pragma once

#include "common/programs.hpp"

namespace gpubind {

// The start of a file. Only a regular file is opened: opening a named pipe would wake its writer.
class ProgramFile {
public:
  // For a shell, the file is its script. `path` is that of `command[0]`.
  ProgramFile(Words command, const char* path);
  ProgramFile(const ProgramFile&) = delete;
  ProgramFile& operator=(const ProgramFile&) = delete;
  ~ProgramFile();

  [[nodiscard]] bool is_binary() const { return !script_ && start_.starts_with("\177ELF"); }
  [[nodiscard]] bool is_static() const; // a binary that cannot load the shim
  [[nodiscard]] bool is_script() const { return script_ && file_ >= 0; }

  // The first 16 KiB of the script, or the text of `sh -c`.
  [[nodiscard]] std::string_view script() const { return script_ ? start_ : ""; }

  // Those of the command's name, and of all that the file shows. `added` extends the table.
  [[nodiscard]] Facts facts(std::string_view added) const;

private:
  Words command_;
  int file_ = -1;
  size_t size_ = 0;
  bool script_ = false;
  std::string_view start_;
  std::array<char, size_t{16} * 1024> buffer_;
};

// A word of a script, without its quotes. Comments and what `echo` prints have none.
struct ScriptWord {
  std::string_view before; // the word before it in the same command
  std::string_view text;
  std::string_view rest; // of the command
  bool quoted = false;

  // Whether it sets LD_PRELOAD to something that leaves the shim out.
  [[nodiscard]] bool drops_shim() const;
};

// Removes the next word from `script` and puts it into `word`. False at the end.
bool take_word(std::string_view& script, ScriptWord& word);

} // namespace gpubind
