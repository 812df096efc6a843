// One compilation of a cluster: which calls it fits, and what runs them.
#pragma once

#include <atomic>

#include "api.h"
#include "engine.h"

namespace tfbridge {

// A step of the program that decides whether a call's shapes fit. Operands are inputs and axes, or earlier steps.
// Keep in step with bridge/runtime/conditions.py.
struct Step {
  enum : int64_t {
    kConst, kSize, kElement, kAdd, kMul, kFloorDiv, kMin, kMax,  // These give a number,
    kZero, kNonZero, kNotNegative, kRank, kSizeIs, kElementIs    // and these must hold.
  };
  int64_t kind, first, second, third;
};

// A weight that was compiled in.
class Frozen {
 public:
  // by_bytes: its buffer may be written in place, so keep a copy to compare with.
  Frozen(int64_t input, const TF_Tensor* tensor, bool by_bytes);
  bool Unchanged(const Tensors& inputs) const;
  int64_t input() const { return input_; }

 private:
  int64_t input_;
  std::vector<int64_t> dims_;
  Owned<TF_Tensor> held_;
  std::vector<char> bytes_;
};

struct Route {
  static constexpr int kTensorFlow = -1;

  bool Fits(const Tensors& inputs) const;
  std::shared_ptr<const Engine> EngineAt(int index) const {
    return index == kTensorFlow ? nullptr : std::atomic_load(&engines[index]);
  }

  int64_t id;
  std::vector<Step> program;
  std::vector<Frozen> weights;
  std::vector<std::shared_ptr<const Engine>> engines;  // Null once dropped.

  std::atomic<int64_t> last_used{0};

  // Steered by Python.
  std::atomic<int> chosen{kTensorFlow};
  std::atomic<bool> on_trial{false};  // Calls run in every engine and in TensorFlow, and Python sees the results.
  std::atomic<int64_t> calls_to_review{0};
  std::atomic<bool> trying{false};  // A trial is under way: other calls go on as usual.
};

}  // namespace tfbridge
