// A mutex that needs no constructor and can be made afresh in the child of a fork.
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

  // The thread that held it does not exist in the child.
  void reset_after_fork() { *this = {}; }

  // Most processes never take one, and their children have nothing to reset.
  static bool any_was_locked() { return was_locked_; }

private:
  static inline constinit std::atomic<bool> was_locked_;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

using Lock = std::lock_guard<Mutex>;

} // namespace gpubind
