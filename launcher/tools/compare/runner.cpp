#include "tools/compare/runner.hpp"

#include "common/kernel.hpp"
#include "os/process.hpp"
#include "os/tools_helper.hpp"
#include "planner/error.hpp"

#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <set>
#include <sys/signalfd.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

constexpr size_t kept_output = 16 * mebibyte;

// Appends what is waiting in the pipe to `output`, and drops the start of a very long output. One
// read is enough, because by default no pipe can hold more than a mebibyte.
void read_output(int pipe, std::string& output) {
  static std::array<char, mebibyte> block;
  output.append(block.data(), std::max<ssize_t>(read(pipe, block.data(), block.size()), 0));
  if (output.size() > 2 * kept_output)
    output.erase(0, output.size() - kept_output);
}

// The job is not in the terminal's foreground, so the kernel stops it if it tries to use the
// terminal. It would then wait for ever.
bool is_stopped_for_terminal(const Child& job) {
  siginfo_t info{};
  return waitid(P_PID, job.pid(), &info, WSTOPPED | WNOHANG) == 0 && info.si_pid != 0 &&
         (info.si_status == SIGTTIN || info.si_status == SIGTTOU);
}

// Returns the process groups of the job and of its descendants. There may be several, because
// `timeout` and torchrun put what they start into groups of their own.
std::set<pid_t> groups_of(pid_t job) {
  std::set<pid_t> groups{job};
  for (const std::string& name : list_directory("/proc"))
    if (const auto pid = parse_number(name); pid && descends_from(*pid, job))
      groups.insert(getpgid(*pid));
  std::erase_if(groups, [](pid_t group) { return group <= 1 || group == getpgrp(); });
  return groups;
}

// Sends a signal to each group, and returns whether any of the groups still exists.
bool signal_all(const std::set<pid_t>& groups, int number) {
  return std::ranges::count_if(groups, [&](pid_t group) { return kill(-group, number) == 0; }) > 0;
}

// Stops the job and this process, as Ctrl-Z asks. Returns when the user continues this process.
void pause_with(pid_t job) {
  const std::set<pid_t> groups = groups_of(job);
  signal_all(groups, SIGSTOP);
  raise(SIGSTOP);
  signal_all(groups, SIGCONT);
}

std::string describe_failure(int status) {
  if (WIFSIGNALED(status))
    return cat("ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
  return status == 0 ? "" : cat("failed with exit status ", WEXITSTATUS(status));
}

} // namespace

Runner::Runner() : input_start_(lseek(STDIN_FILENO, 0, SEEK_CUR)) {
  sigset_t taken;
  sigemptyset(&taken);
  signal(SIGCHLD, SIG_DFL); // if it were ignored, the kernel would discard the job's exit status
  // A signal that our caller has chosen to ignore, as nohup does with SIGHUP, stays ignored.
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGPIPE})
    if (struct sigaction action{};
        sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&taken, number);
  sigprocmask(SIG_BLOCK, &taken, &inherited_mask_);
  signals_ = Descriptor(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_)
    fail("cannot watch for signals: ", std::strerror(errno), "; raise the limit on open files");
}

Child Runner::start(const std::vector<std::string>& command, const Environment& environment,
                    int output) const {
  // The helper `tied` sees to it that the job gets SIGTERM if this process is killed.
  ChildSetup setup{helper_command({"tied"}), environment};
  setup.command.insert(setup.command.end(), command.begin(), command.end());
  // A preloaded shim must not take the helper for the job's program, and bind it. The shim leaves a
  // process alone if its first argument names gpubind.
  setup.path = std::exchange(setup.command[0], command[0]);
  if (input_start_ >= 0) {
    lseek(STDIN_FILENO, input_start_, SEEK_SET);
    setup.input = STDIN_FILENO;
  }
  setup.output = setup.errors = output;
  setup.own_group = true;
  setup.blocked_signals = inherited_mask_;
  return Child(setup);
}

// Reads the signals that have arrived, and returns whether one of them asks us to stop for good.
bool Runner::take_signals() {
  bool interrupted = false;
  for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) > 0;)
    if (info.ssi_signo == SIGTSTP) {
      pause_requested_ = true;
    } else if (info.ssi_signo != SIGCHLD && info.ssi_signo != SIGPIPE) {
      interruption_ = static_cast<int>(info.ssi_signo);
      interrupted = true;
    }
  return interrupted;
}

// Ends the job gently, because srun and mpirun need SIGTERM and a little time to end their ranks.
// The job is killed after ten seconds, or as soon as the user interrupts us again.
void Runner::end_job(Child& job, int pipe, std::string& output) {
  const std::set<pid_t> groups = groups_of(job.pid());
  signal_all(groups, SIGTERM);
  signal_all(groups, SIGCONT);
  for (const int64_t deadline = now() + 10 * second; now() < deadline && !take_signals();) {
    poll(nullptr, 0, 20);
    read_output(pipe, output);
    if (job.try_wait() && !signal_all(groups, 0))
      return;
  }
  signal_all(groups, SIGKILL);
  job.kill(); // this also reaps it
}

// Collects the job's output until its first process ends. We cannot wait for the end of the pipe,
// because a process that the job leaves running may keep the pipe open.
void Runner::watch(Child& job, int pipe, Run& run) {
  while (true) {
    std::array<pollfd, 2> events{{{pipe, POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
    poll(events.data(), events.size(), -1);
    take_signals();
    if (std::exchange(pause_requested_, false)) {
      pause_with(job.pid());
      run.was_paused = true;
    }
    // The pipe is read after the status, so that the last output of a job that has ended is kept.
    const std::optional<int> status = job.try_wait();
    read_output(pipe, run.output);
    if (interruption_ != 0)
      return end_job(job, pipe, run.output);
    if (status) {
      run.failure = describe_failure(*status);
      return;
    }
    if (is_stopped_for_terminal(job)) {
      run.failure = "tried to use the terminal, which a compared job cannot";
      return end_job(job, pipe, run.output);
    }
  }
}

Run Runner::run(const std::vector<std::string>& command, const Environment& environment) {
  Run run;
  if (take_signals() || interruption_ != 0)
    return run;
  const Pipe pipe = make_pipe();
  const int64_t began = now();
  Child job = start(command, environment, pipe.writer.get());
  watch(job, pipe.reader.get(), run);
  run.seconds = static_cast<double>(now() - began) / second;
  return run;
}

} // namespace gpubind
