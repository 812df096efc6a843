// Stops a run of ORT, between two of its nodes or two turns of a generated loop, once it has taken too long.
#pragma once

#include <atomic>
#include <chrono>
#include <future>

#include "values.h"

namespace tfbridge {

// That of the run which this thread is in, if it has a deadline. ORT does not show its own flag to a custom op.
inline thread_local const std::atomic<bool>* stop_flag = nullptr;

class Deadline {
 public:
  // With a limit of 0, or no thread to keep the time, the run is never stopped.
  explicit Deadline(int64_t nanoseconds) {
    if (!nanoseconds) return;
    stop_flag = &stop_;
    try {
      options_ = Create<OrtRunOptions>(ort::CreateRunOptions);
      passed_ = std::async(std::launch::async, [this, nanoseconds, done = done_.get_future()] {
        if (done.wait_for(std::chrono::nanoseconds(nanoseconds)) == std::future_status::ready) return false;
        stop_ = true;
        Owned<OrtStatus>(ort::RunOptionsSetTerminate(options_.get()));
        return true;
      });
    } catch (const std::exception&) {
    }
  }

  ~Deadline() { stop_flag = outer_; }

  const OrtRunOptions* options() const { return options_.get(); }

  // Call this when the run has returned. Returns whether it was told to stop.
  bool End() {
    done_.set_value();
    return passed_.valid() && passed_.get();
  }

 private:
  const std::atomic<bool>* const outer_ = stop_flag;
  std::atomic<bool> stop_ = false;
  Owned<OrtRunOptions> options_;
  std::future<bool> passed_;
  std::promise<void> done_;
};

}  // namespace tfbridge
