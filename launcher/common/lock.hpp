// A mutex for the shim and the C library. It is usable before any constructor has run, and it can
// be reset in the child of a fork.
#pragma once

#include <atomic>
#include <mutex>
#include <pthread.h>

namespace gpubind {

class Mutex {
public:
  void lock() {
    if (!any_was_locked())
      was_locked_ = true;
    pthread_mutex_lock(&mutex_);
  }
  void unlock() { pthread_mutex_unlock(&mutex_); }

  // Call this in the child of a fork. Another thread may have held the mutex during the fork, and
  // that thread does not exist in the child, so it would never unlock it.
  void reset_after_fork() { *this = {}; }

  // Returns whether this process has ever locked any Mutex. Most processes never do, and their
  // children can then skip the work of resetting after a fork.
  static bool any_was_locked() { return was_locked_; }

private:
  static inline constinit std::atomic<bool> was_locked_;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

using Lock = std::lock_guard<Mutex>;

} // namespace gpubind
