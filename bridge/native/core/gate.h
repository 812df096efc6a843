// The one way from native code into Python.
#pragma once

#include <atomic>

#include "shared.h"

namespace tfbridge {

// False after disable(), during exit and in a forked child. Clusters then run in TensorFlow.
inline std::atomic<bool> enabled{false};

// Runs Python's handler and returns its answer. Returns 0 without running it if the bridge is off, the caller holds
// the GIL, or the GIL cannot be had in time: its holder may be waiting for this thread.
int EnterPython(Event event, void* payload);

// The time that calls have spent on the bridge's chores: waiting for Python, and on the runs of a trial that only compare.
TFBRIDGE_EXPORT std::atomic<int64_t> tfbridge_chore_nanoseconds;

// While set, this thread may do the bridge's work although the bridge is off.
inline thread_local bool admitted = false;

// Work that the process must not exit under. Begin it only if `allowed`.
class Work {
 public:
  Work();
  ~Work();
  Work(const Work&) = delete;
  const bool allowed;
};

}  // namespace tfbridge
