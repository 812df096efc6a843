// Stops a run of ORT, between two of its nodes, once it has taken too long.
#pragma once

#include <chrono>
#include <future>

#include "values.h"

namespace tfbridge {

class Deadline {
 public:
  // With a limit of 0, or no thread to keep the time, the run is never stopped.
  explicit Deadline(int64_t nanoseconds) {
    if (!nanoseconds) return;
    try {
      options_ = Create<OrtRunOptions>(ort::CreateRunOptions);
      passed_ = std::async(std::launch::async, [this, nanoseconds, done = done_.get_future()] {
        if (done.wait_for(std::chrono::nanoseconds(nanoseconds)) == std::future_status::ready) return false;
        Owned<OrtStatus>(ort::RunOptionsSetTerminate(options_.get()));
        return true;
      });
    } catch (const std::exception&) {
    }
  }

  const OrtRunOptions* options() const { return options_.get(); }

  // Call this when the run has returned. Returns whether it was told to stop.
  bool End() {
    done_.set_value();
    return passed_.valid() && passed_.get();
  }

 private:
  Owned<OrtRunOptions> options_;
  std::future<bool> passed_;
  std::promise<void> done_;
};

}  // namespace tfbridge
