// One compilation of a cluster: which calls it fits, and what runs them.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "../engines/engine.h"
#include "../host/views.h"

namespace tfbridge {

// The watch on a variable's value from the start of its compilation.
struct Freezing {
  std::shared_ptr<const Watch> watch;
  int64_t openings;
  bool copied = false;  // The compiler reads a copy, which no view reaches.
};

// A variable's value that was compiled in.
class FrozenWeight {
 public:
  explicit FrozenWeight(const WeightSpec& spec);
  // A variable may move and keep its value, as it does when TensorFlow first looks rows up in it.
  bool Unchanged(const Inputs& inputs) const;
  int64_t input() const { return input_; }
  TF_Tensor* value() const { return value_.get(); }
  const void* buffer() const;  // A variable that has this buffer has this value. It may be null.

 private:
  std::shared_ptr<const Watch> Latest() const { return moved_ ? std::atomic_load(&latest_) : nullptr; }

  int64_t input_;
  Owned<TF_Tensor> value_;
  std::shared_ptr<const Watch> watch_;  // Of `value_`. Null if that is a copy to compare with.
  bool spoilt_;                         // A view may have changed it while it was being compiled.
  // Where the variable was last seen with this value. Holding that keeps its address from being used again.
  mutable std::shared_ptr<const Watch> latest_;
  mutable std::atomic<bool> moved_{false};
  mutable std::atomic<const void*> buffer_;
};

struct Route {
  bool Fits(const Inputs& inputs) const;
  std::shared_ptr<const Engine> EngineAt(int index) const {
    return index == kTensorFlow ? nullptr : std::atomic_load(&engines[index]);
  }
  // Asks for a review once enough calls have taken much more or less time than those of the last race.
  void NoteTime(int64_t nanoseconds);

  int64_t CountFailure(int64_t guard);  // Returns how often that guard has failed.

  int64_t id;
  std::vector<Step> program;
  std::deque<FrozenWeight> weights;
  std::vector<std::shared_ptr<const Engine>> engines;  // Null once dropped.
  int64_t trial_bytes;

  std::atomic<int64_t> last_used{0}, calls{0};
  std::atomic<bool> trying{false}, reviewing{false};  // One call at a time does each. The others go on as usual.

  // Set by Python: see `RouteState`.
  std::atomic<int> chosen{kTensorFlow};
  std::atomic<bool> on_trial{false};
  std::atomic<int64_t> review_at{0}, shortest_usual{0}, longest_usual{0}, unusual_calls_allowed{0};
  std::atomic<int64_t> unusual_calls{0}, last_end{0};

  std::mutex counting;
  std::map<int64_t, int64_t> guard_failures;
};

}  // namespace tfbridge
