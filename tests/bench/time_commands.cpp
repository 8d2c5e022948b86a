// Times commands from spawn to exit, in turns so that all meet the same noise. Prints for each its
// median in microseconds and its peak memory in KiB.
//
//   time_commands ROUNDS [NAME=value...] program [args] ';' [NAME=value...] program [args] ...

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

struct Command {
  std::vector<char*> words;
  std::vector<char*> environment;
  std::vector<double> microseconds;
  long peak = 0;
};

bool run(Command& command, const posix_spawn_file_actions_t& quiet) {
  const auto start = std::chrono::steady_clock::now();
  pid_t child = 0;
  int status = 1;
  rusage usage{};
  if (posix_spawn(&child, command.words[0], &quiet, nullptr, command.words.data(),
                  command.environment.data()) == 0)
    wait4(child, &status, 0, &usage);
  command.microseconds.push_back(
      std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  command.peak = std::max(command.peak, usage.ru_maxrss);
  return status == 0;
}

} // namespace

int main(int argc, char** argv) {
  std::vector<Command> commands(1);
  for (int i = 2; i < argc; ++i)
    if (std::strcmp(argv[i], ";") == 0)
      commands.emplace_back();
    else if (commands.back().words.empty() && std::strchr(argv[i], '=') != nullptr)
      commands.back().environment.push_back(argv[i]);
    else
      commands.back().words.push_back(argv[i]);
  for (Command& command : commands) {
    command.words.push_back(nullptr);
    for (char** entry = environ; *entry != nullptr; ++entry)
      command.environment.push_back(*entry);
    command.environment.push_back(nullptr);
  }
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  for (size_t round = std::strtoul(argv[1], nullptr, 10); round > 0; --round)
    for (size_t turn = 0; turn < commands.size(); ++turn)
      if (!run(commands[(turn + round) % commands.size()], quiet))
        return 1;
  for (Command& command : commands) {
    std::ranges::sort(command.microseconds);
    std::printf("%.1f %ld\n", command.microseconds[command.microseconds.size() / 2], command.peak);
  }
}
