#include "gate.h"

#include <pthread.h>

#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "api.h"

namespace tfbridge {
namespace {

struct Python {
  int (*handle)(int event, void* payload);
  int (*holds_gil)();
  int (*take_gil)();
  void (*release_gil)(int);
} python;

std::atomic<int> working{0};
thread_local bool admitted = false;  // This thread may enter Python even while the bridge is off.
std::atomic<int> abandoned{0};  // Helper threads still waiting for a GIL that their caller gave up on.

struct Visit {
  Work work;
  std::mutex mutex;
  std::condition_variable changed;
  enum { kWaiting, kRunning, kDone, kAbandoned } state = kWaiting;
  int answer = 0;
};

void Help(const std::shared_ptr<Visit>& visit, Event event, void* payload) {
  std::fesetenv(FE_DFL_ENV);  // Inherited from a TensorFlow thread, which flushes denormals; NumPy would notice.
  const int gil = python.take_gil();
  std::unique_lock lock(visit->mutex);
  if (visit->state == Visit::kAbandoned) {
    --abandoned;
  } else {
    visit->state = Visit::kRunning;
    lock.unlock();
    visit->answer = python.handle(static_cast<int>(event), payload);
    lock.lock();
  }
  lock.unlock();
  python.release_gil(gil);
  lock.lock();
  visit->state = Visit::kDone;
  visit->changed.notify_one();
}

}  // namespace

Work::Work() : allowed((++working, enabled.load() || admitted)) {}
Work::~Work() { --working; }

int EnterPython(Event event, void* payload) {
  auto visit = std::make_shared<Visit>();
  if (!visit->work.allowed || abandoned > 0 || python.holds_gil()) return 0;
  try {
    std::thread(Help, visit, event, payload).detach();
  } catch (const std::system_error&) {
    return 0;
  }
  std::unique_lock lock(visit->mutex);
  const auto done = [&] { return visit->state == Visit::kDone; };
  if (!visit->changed.wait_for(lock, std::chrono::seconds(1), done) && visit->state == Visit::kWaiting) {
    visit->state = Visit::kAbandoned;
    ++abandoned;
    return 0;
  }
  visit->changed.wait(lock, done);
  return visit->answer;
}

TFBRIDGE_EXPORT void tfbridge_open_gate(int (*handle)(int, void*), int (*holds_gil)(), int (*take_gil)(),
                                        void (*release_gil)(int)) {
  python = {handle, holds_gil, take_gil, release_gil};
  pthread_atfork(nullptr, nullptr, [] {  // The child has none of the threads that were working.
    enabled = false;
    working = 0;
  });
}

TFBRIDGE_EXPORT void tfbridge_set_enabled(int on) { enabled = on; }

TFBRIDGE_EXPORT void tfbridge_admit_thread(int on) { admitted = on; }

// Called at exit, without the GIL.
TFBRIDGE_EXPORT void tfbridge_close_gate() {
  enabled = false;
  while (working > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace tfbridge
