// The command line of both clients: `ROAD STEP[:NUMBER]...`.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

// Prints the steps' answers in one write, so that the lines of several ranks do not mix.
inline void take_steps(int argc, char** argv, std::string (*take)(const std::string&, long)) {
  std::string line;
  for (int index = 2; index < argc; ++index) {
    const std::string step = argv[index];
    const size_t colon = step.find(':');
    const long number = colon != std::string::npos ? std::stol(step.substr(colon + 1)) : 0;
    line += take(step.substr(0, colon), number) + (index + 1 < argc ? " " : "\n");
  }
  std::fputs(line.c_str(), stdout);
  std::fflush(stdout);
  if (std::getenv("STAY") != nullptr) // until stdin ends
    std::getchar();
}
