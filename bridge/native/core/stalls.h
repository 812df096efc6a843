// Tells when Python may be waiting for the very thread that is waiting for Python.
#pragma once

#include <chrono>
#include <cstdint>

namespace tfbridge {

// Whether all of the process's other threads are asleep. If the GIL cannot be had meanwhile, its holder is waiting.
bool OthersAreAsleep();

// The garbage collector runs finalizers on any thread, ours too, and that of a dataset's iterator waits for
// TensorFlow's threads. Each waiter has one of these, and asks it now and then.
class CollectorWatch {
 public:
  // For how long a collection has been under way without using the processor.
  std::chrono::nanoseconds Stalled();

 private:
  int64_t processor_time_ = -1;
  std::chrono::steady_clock::time_point since_;
};

void ForgetCollection();

}  // namespace tfbridge
