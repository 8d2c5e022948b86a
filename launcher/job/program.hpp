// The program that is about to be started.
#pragma once

#include "common/programs.hpp"
#include "planner/environment.hpp"

namespace gpubind {

struct ProgramFile {
  std::string path; // empty: there is none
  bool executable = false;
};

// Searches PATH as execvp does.
ProgramFile search_program(std::string_view name, const Environment& environment);

// The same, but fails with status 127 or 126, as a shell would.
std::string find_program(std::string_view name, const Environment& environment);

// The facts of the program that the command will come to run, as far as its words and its `#!`
// line show. The shim corrects a miss when that program starts. `added` extends the table.
Facts foresee_facts(Words command, const std::string& path, std::string_view added);

// The facts of the words after the first that may be programs, as `time` would run them.
Facts facts_of_words(Words command, std::string_view added);

// Whether the file is a script, and a job launcher is among its words.
bool script_names_launcher(const std::string& path, std::string_view added);

// Whether a shell that is started so reads its commands from a person.
bool is_interactive(Words shell);

} // namespace gpubind
