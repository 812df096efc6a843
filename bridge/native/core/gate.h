// The one way from native code into Python.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "ending.h"
#include "shared.h"

namespace tfbridge {

// False after disable(), during exit and in a forked child. Clusters then run in TensorFlow.
inline std::atomic<bool> enabled{false};

// Runs Python's handler on a helper thread, and returns its answer. There is none if the bridge is off, or the caller
// holds the GIL. Nor is there if the wait is given up: at Ctrl-C, at exit, or when Python may be waiting for the
// caller. The handler may then still be running, so the payload must own all that it points to.
std::optional<int> EnterPython(Event event, std::shared_ptr<void> payload);

// The time that calls have spent on the bridge's chores: waiting for Python, and on the runs of a trial that only compare.
TFBRIDGE_EXPORT std::atomic<int64_t> tfbridge_chore_nanoseconds;

// While set, this thread may do the bridge's work although the bridge is off.
inline thread_local bool admitted = false;

// Work that libraries must not be destroyed under. Begin it only if `allowed`.
class Work {
 public:
  Work() : allowed((++working, enabled.load() || admitted)) {}
  ~Work() { --working; }
  Work(const Work&) = delete;
  const bool allowed;
};

// In a forked child.
void ForgetOtherThreads();

}  // namespace tfbridge
