#include "stalls.h"

#include <dirent.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>

#include "python.h"

namespace tfbridge {
namespace {

constexpr clockid_t kNoCollection = CLOCK_REALTIME;
std::atomic<clockid_t> collector{kNoCollection};  // The clock of the thread that is collecting.

bool IsAsleep(const std::string& thread) {
  char line[128] = {};
  if (FILE* file = std::fopen(("/proc/self/task/" + thread + "/stat").c_str(), "re")) {
    line[std::fread(line, 1, sizeof(line) - 1, file)] = 0;
    std::fclose(file);
  }
  const char* name_end = std::strrchr(line, ')');
  return !name_end || name_end[2] == 'S' || name_end[2] == 'Z';
}

}  // namespace

bool OthersAreAsleep() {
  const std::unique_ptr<DIR, int (*)(DIR*)> threads(opendir("/proc/self/task"), closedir);
  if (!threads) return false;
  const std::string self = std::to_string(syscall(SYS_gettid));
  while (const dirent* thread = readdir(threads.get())) {
    if (thread->d_name[0] != '.' && self != thread->d_name && !IsAsleep(thread->d_name)) return false;
  }
  return true;
}

std::chrono::nanoseconds CollectorWatch::Stalled() {
  const clockid_t clock = collector;
  timespec used;
  const bool collecting = clock != kNoCollection && !clock_gettime(clock, &used);
  const int64_t time = collecting ? used.tv_sec * 1'000'000'000 + used.tv_nsec : -1;
  const auto now = std::chrono::steady_clock::now();
  if (!collecting || time != processor_time_) since_ = now;
  processor_time_ = time;
  return now - since_;
}

void ForgetCollection() { collector = kNoCollection; }

// For `gc.callbacks`. One in Python would swallow any Ctrl-C that came during a collection.
TFBRIDGE_EXPORT void tfbridge_note_collection(PyObject* phase, PyObject*) {
  clockid_t clock = kNoCollection;
  if (!py::CompareText(phase, "start")) pthread_getcpuclockid(pthread_self(), &clock);
  collector = clock;
}

}  // namespace tfbridge
