/* Puts the calling process on its GPU, with the cores and memory next to it.
 *
 * No function here exits, prints or throws. Link with `pkg-config --libs gpubind`. */
#ifndef GPUBIND_H
#define GPUBIND_H

#ifdef __cplusplus
extern "C" {
#endif

enum gpubind_status {
  GPUBIND_OK = 0,
  /* The process is bound, but a part of the plan works only under the `gpubind` command. */
  GPUBIND_NEEDS_SHIM = 1,
  /* CUDA or HIP has started already. Nothing was changed. */
  GPUBIND_TOO_LATE = -1,
  /* Nothing was changed. */
  GPUBIND_ERROR = -2,
  /* A signal has ended the wait for idle GPUs, as it would end a read. Nothing was changed. The
   * same call, made at once, keeps the place in the queue. */
  GPUBIND_INTERRUPTED = -3
};

/* Later versions may add fields at the end. Lists are written as in `0-3,8`. */
struct gpubind_rank {
  int local_rank;   /* -1: the process is no rank */
  int device;       /* the number that CUDA gives its first GPU; -1: it has none */
  const char* gpus; /* PCI addresses, with commas between */
  const char* cpus;
  const char* memory_nodes;
};

/* Owns all the text that is read from it. Null stands for "out of memory", and may be passed on. */
struct gpubind_result;

/* `options` is null, or a list that ends with a null. Each is one of the command's options, written
 * as "view=all" or "nic". Config files and GPUBIND_* variables count as they do for the command.
 *
 * gpubind_bind moves all threads, and sets variables: no other thread may be using the environment.
 * Its result has one rank. A second call takes the place of the first, lease included, and one with
 * the same options does nothing. gpubind_plan changes nothing, and its result has all the node's
 * ranks.
 */
struct gpubind_result* gpubind_bind(const char* const* options);
struct gpubind_result* gpubind_plan(const char* const* options);

/* Takes gpubind_bind back, and gives its leased GPUs up. In a rank, or in a process that a rank has
 * started, it gives the process all the CPUs and GPUs of the job. */
struct gpubind_result* gpubind_unbind(void);

enum gpubind_status gpubind_status_of(const struct gpubind_result* result);

/* The cause and cure of a status other than GPUBIND_OK, and any warnings, a line each. */
const char* gpubind_message(const struct gpubind_result* result);

/* Null past the last rank. */
const struct gpubind_rank* gpubind_rank_at(const struct gpubind_result* result, int index);

/* As `gpubind plan --json` prints it; empty if the status is negative. */
const char* gpubind_json(const struct gpubind_result* result);

void gpubind_free(struct gpubind_result* result);

const char* gpubind_version(void);

#ifdef __cplusplus
}
#endif

#endif
