// A mutex that needs no constructor and can be made afresh in the child of a fork.
#pragma once

#include <mutex>
#include <pthread.h>

namespace gpubind {

class Mutex {
public:
  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

  // The thread that held it does not exist in the child.
  void reset_after_fork() { *this = {}; }

private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

using Lock = std::lock_guard<Mutex>;

} // namespace gpubind
