// Starts and joins ORT's workers. ORT's own way hangs if a thread cannot start. Here that worker is only missing: the
// thread that calls ORT takes back whatever work no worker has begun.
#include <pthread.h>

#include <system_error>
#include <thread>

#include "../core/api.h"

TFBRIDGE_EXPORT std::thread* tfbridge_start_worker(void*, void (*work)(void*), void* argument) {
  try {
    auto worker = new std::thread(work, argument);
    pthread_setname_np(worker->native_handle(), "tfbridge_worker");
    return worker;
  } catch (const std::system_error&) {
    return new std::thread;
  }
}

TFBRIDGE_EXPORT void tfbridge_join_worker(std::thread* worker) {
  if (worker->joinable()) worker->join();
  delete worker;
}
