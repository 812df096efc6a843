#include "forks.h"

#include <pthread.h>

#include <vector>

#include "gate.h"

namespace tfbridge {
namespace {

std::vector<std::mutex*>& Mutexes() {
  static auto& mutexes = *new std::vector<std::mutex*>;
  return mutexes;
}

void Lock() {
  for (std::mutex* each : Mutexes()) each->lock();
}

void Unlock() {
  for (std::mutex* each : Mutexes()) each->unlock();
}

const int hooked = pthread_atfork(Lock, Unlock, [] {
  Unlock();
  ForgetOtherThreads();
});

}  // namespace

bool HoldAcrossForks(std::mutex& mutex) {
  Mutexes().push_back(&mutex);
  return true;
}

}  // namespace tfbridge
