#include "gate.h"

#include <pthread.h>

#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace tfbridge {

extern "C" {
std::atomic<int64_t> tfbridge_chore_nanoseconds{0};
}

namespace {

// A graph that is turned away is never offered again. So a thread that came from Python, and needs the GIL anyway to
// return, waits far longer for it.
constexpr std::chrono::seconds kPatience{1}, kPatienceOfPythonThreads{60};

struct Python {
  int (*handle)(int event, void* payload);
  int (*holds_gil)();
  int (*take_gil)();
  void (*release_gil)(int);
  void* (*thread_state)();
} python;

std::atomic<int> working{0};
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
    if (event == Event::kOptimize && enabled) python.handle(static_cast<int>(Event::kGraphMissed), nullptr);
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
  if (!visit->work.allowed || python.holds_gil()) return 0;
  const bool patient = event == Event::kOptimize && python.thread_state();
  if (abandoned > 0 && !patient) return 0;
  const auto start = std::chrono::steady_clock::now();
  try {
    std::thread(Help, visit, event, payload).detach();
  } catch (const std::system_error&) {
    return 0;
  }
  std::unique_lock lock(visit->mutex);
  const auto done = [&] { return visit->state == Visit::kDone; };
  const auto patience = patient ? kPatienceOfPythonThreads : kPatience;
  if (!visit->changed.wait_for(lock, patience, done) && visit->state == Visit::kWaiting) {
    visit->state = Visit::kAbandoned;
    ++abandoned;
    return 0;
  }
  visit->changed.wait(lock, done);
  tfbridge_chore_nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return visit->answer;
}

TFBRIDGE_EXPORT void tfbridge_open_gate(int (*handle)(int, void*), int (*holds_gil)(), int (*take_gil)(),
                                        void (*release_gil)(int), void* (*thread_state)()) {
  python = {handle, holds_gil, take_gil, release_gil, thread_state};
  pthread_atfork(nullptr, nullptr, [] {  // The child has none of the threads that were working.
    enabled = false;
    working = abandoned = 0;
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
