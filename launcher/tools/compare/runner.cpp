#include "tools/compare/runner.hpp"

#include "common/kernel.hpp"
#include "os/child.hpp"
#include "os/process.hpp"
#include "planner/error.hpp"

#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <set>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

constexpr size_t kept_output = 16 * mebibyte;

// One call takes all that a pipe can hold.
void read_output(int pipe, std::string& output) {
  static std::array<char, mebibyte> block;
  output.append(block.data(), std::max<ssize_t>(read(pipe, block.data(), block.size()), 0));
  if (output.size() > 2 * kept_output)
    output.erase(0, output.size() - kept_output);
}

bool wants_terminal(int status) {
  return WIFSTOPPED(status) && (WSTOPSIG(status) == SIGTTIN || WSTOPSIG(status) == SIGTTOU);
}

// `timeout` and torchrun put what they start into process groups of their own.
std::set<pid_t> groups_of(pid_t job) {
  std::set<pid_t> groups{job};
  for (const std::string& name : list_directory("/proc"))
    if (const auto pid = parse_number(name); pid && descends_from(*pid, job))
      groups.insert(getpgid(*pid));
  std::erase_if(groups, [](pid_t group) { return group <= 1 || group == getpgrp(); });
  return groups;
}

// Returns whether any is still there.
bool signal_all(const std::set<pid_t>& groups, int number) {
  return std::ranges::count_if(groups, [&](pid_t group) { return kill(-group, number) == 0; }) > 0;
}

// For Ctrl-Z. It returns once this process is continued.
void pause_with(pid_t job) {
  const std::set<pid_t> groups = groups_of(job);
  signal_all(groups, SIGSTOP);
  raise(SIGSTOP);
  signal_all(groups, SIGCONT);
}

std::string describe(int status) {
  if (WIFSTOPPED(status))
    return "tried to use the terminal, which a compared job cannot";
  if (WIFSIGNALED(status))
    return cat("ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
  return status == 0 ? "" : cat("failed with exit status ", WEXITSTATUS(status));
}

} // namespace

Runner::Runner() : input_start_(lseek(STDIN_FILENO, 0, SEEK_CUR)) {
  sigset_t taken;
  sigemptyset(&taken);
  signal(SIGCHLD, SIG_DFL); // or the job's status would be lost
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGPIPE})
    if (struct sigaction action{};
        sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) // as by nohup
      sigaddset(&taken, number);
  sigprocmask(SIG_BLOCK, &taken, &inherited_mask_);
  signals_ = Descriptor(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_)
    fail("cannot watch for signals: ", std::strerror(errno), "; raise the limit on open files");
}

pid_t Runner::start(const std::vector<std::string>& command, const Environment& environment,
                    int output) const {
  const pid_t job = fork();
  if (job < 0)
    fail("cannot start the job: ", std::strerror(errno), "; raise the limit on processes");
  setpgid(job, job); // in both, since either may be first
  if (job > 0)
    return job;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  if (input_start_ >= 0)
    lseek(STDIN_FILENO, input_start_, SEEK_SET);
  else if (const int null = open("/dev/null", O_RDONLY | O_CLOEXEC); null >= 0)
    dup2(null, STDIN_FILENO);
  execve(command[0].c_str(), argv_of(command).data(), environment.array());
  _exit(exit_not_found);
}

// Returns whether one of them was an interruption.
bool Runner::take_signals() {
  bool interrupted = false;
  for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) > 0;)
    if (info.ssi_signo == SIGTSTP) {
      pauses_ = true;
    } else if (info.ssi_signo != SIGCHLD && info.ssi_signo != SIGPIPE) {
      interruption_ = static_cast<int>(info.ssi_signo);
      interrupted = true;
    }
  return interrupted;
}

// srun and mpirun end their ranks on SIGTERM, and take a moment for it.
void Runner::end_job(pid_t job, int pipe, std::string& output) {
  const std::set<pid_t> groups = groups_of(job);
  signal_all(groups, SIGTERM);
  signal_all(groups, SIGCONT);
  for (const int64_t deadline = now() + 10 * second; now() < deadline && !take_signals();) {
    poll(nullptr, 0, 20);
    read_output(pipe, output);
    if (waitpid(job, nullptr, WNOHANG) != 0 && !signal_all(groups, 0))
      return;
  }
  signal_all(groups, SIGKILL);
}

// Returns the job's status. What it leaves running may keep the pipe open, so that tells nothing.
int Runner::watch(pid_t job, int pipe, Run& run) {
  std::string& output = run.output;
  while (true) {
    std::array<pollfd, 2> events{{{pipe, POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
    poll(events.data(), events.size(), -1);
    take_signals();
    if (std::exchange(pauses_, false)) {
      pause_with(job);
      run.was_paused = true;
    }
    int status = 0;
    const bool changed = waitpid(job, &status, WNOHANG | WUNTRACED) == job;
    read_output(pipe, output);
    if (interruption_ != 0 || wants_terminal(status))
      end_job(job, pipe, output);
    else if (!changed || WIFSTOPPED(status))
      continue;
    return status;
  }
}

Run Runner::run(const std::vector<std::string>& command, const Environment& environment) {
  Run run;
  if (take_signals() || interruption_ != 0)
    return run;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail("cannot make a pipe: ", std::strerror(errno), "; raise the limit on open files");
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  const int64_t began = now();
  run.failure = describe(watch(start(command, environment, writer.get()), ends[0], run));
  run.seconds = static_cast<double>(now() - began) / second;
  return run;
}

} // namespace gpubind
