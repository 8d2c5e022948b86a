// A Slurm plugin that has every task bound. In plugstack.conf:
//
//   optional /opt/gpubind/lib/gpubind/spank_gpubind.so [off] [partitions=LIST] [accounts=LIST]
//   [OPTIONS]
//
// It only runs gpubind-task, once a task has become its user, and sets the variables which that
// names. While Slurm is root, the user's options are text that is kept and not looked into.
//
// It needs nothing but Slurm's header:  cc -shared -fPIC -o spank_gpubind.so spank_gpubind.c -ldl

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/spank.h>

SPANK_PLUGIN(gpubind, 1)

// From the folder of this plugin.
#define HELPER "@helper@"

enum { max_options = 8192, max_answer = 256 * 1024, seconds_for_helper = 30 };

// Ids from here up are Slurm's own steps, such as the batch script.
static const uint32_t first_special_step = 0xfffffff0U;

static char user_options[max_options];
static char answer[max_answer];
static int rows = -1; // the file through which a step's tasks tell each other what they have
static ino_t rows_inode;

// What the helper can learn only from Slurm's daemon. Each is a variable in its environment.
static char asked_type[256] = "ASKED_CPU_BIND_TYPE=";
static char asked_words[256] = "ASKED_CPU_BIND_LIST=";
static char first_argument[4096] = "FIRST_ARGUMENT=";

static void become_helper(char** command, char** job, int out) {
  size_t count = 0;
  while (job != NULL && job[count] != NULL)
    ++count;
  // Marked, so that the job's LD_PRELOAD loads nothing here, before Slurm's limits apply.
  char* environment[count + 4];
  environment[0] = asked_type;
  environment[1] = asked_words;
  environment[2] = first_argument;
  environment[count + 3] = NULL;
  for (size_t i = 0; i < count; ++i)
    if (asprintf(&environment[i + 3], "JOB:%s", job[i]) < 0)
      _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  signal(SIGALRM, SIG_DFL);
  alarm(seconds_for_helper);
  dup2(out, STDOUT_FILENO);
  fcntl(rows, F_SETFD, 0);
  execve(command[0], command, environment);
  _exit(1);
}

// Fills in command[0]. Returns the end of the answer, which has been cleared if it is not whole.
static const char* ask_helper(char** command, char** job) {
  Dl_info self;
  char path[8192] = "";
  char* real = dladdr(answer, &self) != 0 ? realpath(self.dli_fname, NULL) : NULL;
  if (real != NULL)
    snprintf(path, sizeof path, "%.*s/" HELPER, (int)(strrchr(real, '/') - real), real);
  free(real);
  command[0] = path;

  int ends[2] = {-1, -1};
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (child == 0)
    become_helper(command, job, ends[1]);
  close(ends[1]);
  size_t size = 0;
  for (ssize_t got = 1; child > 0 && (got > 0 || (got < 0 && errno == EINTR));)
    if ((got = read(ends[0], answer + size, sizeof answer - 1 - size)) > 0)
      size += (size_t)got;
  close(ends[0]);
  int status = 0;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  command[0] = NULL;
  answer[size] = '\0';
  if (size == 0 || status != 0 || answer[size - 1] != '\0')
    size = (size_t)snprintf(answer, sizeof answer,
                            "fault%c%s gave no answer; install gpubind again, or put its line in "
                            "plugstack.conf before that of Pyxis",
                            '\0', path);
  return answer + size;
}

static const char* next_field(const char* field) {
  return field + strlen(field) + 1;
}

// srun and sbatch run as the user, and refuse wrong options before there is a job.
static int take_options(int value, const char* text, int remote) {
  (void)value;
  if (text != NULL && strlen(text) >= sizeof user_options) {
    slurm_error("gpubind: the options are longer than %d bytes; use a config file",
                max_options - 1);
    return remote ? 0 : -1;
  }
  snprintf(user_options, sizeof user_options, "%s", text != NULL ? text : "");
  if (remote)
    return 0;
  char* command[] = {NULL, "check", "", user_options, NULL};
  ask_helper(command, NULL);
  if (strcmp(answer, "refused") != 0)
    return 0;
  slurm_error("gpubind: %s", next_field(answer));
  return -1;
}

int slurm_spank_init(spank_t spank, int count, char** words) {
  static struct spank_option option = {
      "gpubind", "on|off|OPTIONS", "Put each task on its GPU, and on the cores next to it", 1,
      0,         take_options};
  (void)count, (void)words;
  spank_option_register(spank, &option);
  return 0;
}

static void append_value(spank_t spank, const char* name, char* text, size_t size) {
  const size_t used = strlen(text);
  spank_getenv(spank, name, text + used, (int)(size - used));
}

int slurm_spank_init_post_opt(spank_t spank, int count, char** words) {
  (void)count, (void)words;
  if (spank_remote(spank) != 1)
    return 0;
  // These still say what srun was asked for. Each task's are later set to its masks.
  append_value(spank, "SLURM_CPU_BIND_TYPE", asked_type, sizeof asked_type);
  append_value(spank, "SLURM_CPU_BIND_LIST", asked_words, sizeof asked_words);
  // Not in user_init: under contain_spank, that hook shares no descriptors with the tasks.
  struct stat status;
  rows = memfd_create("gpubind-tasks", MFD_CLOEXEC);
  if (fcntl(rows, F_SETFL, O_APPEND) == 0 && fstat(rows, &status) == 0)
    rows_inode = status.st_ino;
  return 0;
}

static void apply_changes(spank_t spank, const char* end) {
  for (char* field = answer + sizeof "ok"; field < end && *field != '\0';) {
    char* next = field + strlen(field) + 1;
    const char* name = strsep(&field, "=");
    if (field != NULL)
      spank_setenv(spank, name, field, 1);
    else
      spank_unsetenv(spank, name);
    field = next;
  }
}

// It returns 0 whatever happens: anything else would fail the job.
int slurm_spank_task_init(spank_t spank, int count, char** words) {
  uid_t user = 0;
  uint32_t step = 0;
  uint32_t tasks = 0;
  int task = 0;
  char** job = NULL;
  if (spank_get_item(spank, S_JOB_UID, &user) != 0 || getuid() != user || geteuid() != user ||
      spank_get_item(spank, S_JOB_STEPID, &step) != 0 ||
      spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks) != 0 ||
      spank_get_item(spank, S_TASK_ID, &task) != 0 || spank_get_item(spank, S_JOB_ENV, &job) != 0)
    return 0;

  int argument_count = 0;
  char** arguments = NULL;
  if (spank_get_item(spank, S_JOB_ARGV, &argument_count, &arguments) == 0 && argument_count > 1)
    snprintf(first_argument, sizeof first_argument, "FIRST_ARGUMENT=%s", arguments[1]);

  char site[max_options] = "";
  for (int i = 0; i < count; ++i)
    snprintf(site + strlen(site), sizeof site - strlen(site), " %s", words[i]);
  char numbers[3][16];
  snprintf(numbers[0], sizeof numbers[0], "%d", rows);
  snprintf(numbers[1], sizeof numbers[1], "%d", task);
  snprintf(numbers[2], sizeof numbers[2], "%u", tasks);
  char* command[] = {NULL, "srun", site, user_options, numbers[0], numbers[1], numbers[2], NULL};
  // Slurm, or another plugin, may have closed the file and used its number again.
  struct stat status;
  if (step >= first_special_step || fstat(rows, &status) != 0 || status.st_ino != rows_inode)
    command[4] = NULL;

  const char* end = ask_helper(command, job);
  if (strcmp(answer, "ok") == 0)
    apply_changes(spank, end);
  else if (task == 0)
    dprintf(STDERR_FILENO, "gpubind: warning: %s (the job runs unbound)\n", next_field(answer));
  return 0;
}
