// The one way from native code into Python.
#pragma once

#include <atomic>

namespace tfbridge {

// Keep in step with bridge/native/library.py.
enum class Event { kOptimize, kMiss, kReview, kTrial, kFailure, kCopies };

// False after disable(), during exit and in a forked child. Clusters then run in TensorFlow.
inline std::atomic<bool> enabled{false};

// Runs Python's handler and returns its answer. Returns 0 without running it if the bridge is off, the caller holds
// the GIL, or the GIL cannot be had within a second: its holder may be waiting for this thread.
int EnterPython(Event event, void* payload);

// Work that the process must not exit under. Begin it only if `allowed`.
class Work {
 public:
  Work();
  ~Work();
  Work(const Work&) = delete;
  const bool allowed;
};

}  // namespace tfbridge
