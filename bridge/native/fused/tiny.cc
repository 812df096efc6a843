// Reads the program of a Tiny node, and moves its inputs and outputs. See tiny.h.
#include "instructions.h"

namespace fused {
namespace {

constexpr int64_t kMostCells = 1 << 24;

// The cells are the constants, the inputs, and then each step's result.
template <typename T>
class Tiny : public Kernel {
 public:
  explicit Tiny(const OrtKernelInfo* info) {
    for (Numbers numbers(info, "constants"); !numbers.done(); ++cells_) constants_.push_back(numbers.NextReal());
    for (Numbers numbers(info, "inputs"); !numbers.done(); cells_ += inputs_.back().count) {
      inputs_.push_back({numbers.NextBelow(2) == 1, numbers.NextBelow(kMostCells)});
    }
    for (Numbers numbers(info, "steps"); !numbers.done(); cells_ += steps_.back().count) ReadStep(numbers);
    for (Numbers numbers(info, "outputs"); !numbers.done();) ReadOutput(numbers);
  }

  void Compute(const Call& call) const override {
    const std::unique_ptr<T[]> cells(new T[cells_ + kWidestVector]);
    T* next = std::copy(constants_.begin(), constants_.end(), cells.get());
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const auto [boolean, count] = inputs_[index];
      const void* from = call.Input(index, count * (boolean ? 1 : sizeof(T)));
      if (boolean) next = std::copy_n(static_cast<const uint8_t*>(from), count, next);
      else next = std::copy_n(static_cast<const T*>(from), count, next);
    }
    if constexpr (sizeof(T) == 4) ChosenInstructions().float_tiny(steps_, cells.get());
    else ChosenInstructions().double_tiny(steps_, cells.get());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const Output& output = outputs_[index];
      const auto write = [&](auto* to) {
        for (const int32_t cell : output.cells) *to++ = cells[cell];
      };
      void* to = call.Output(index, output.shape);
      if (output.boolean) write(static_cast<bool*>(to));
      else write(static_cast<T*>(to));
    }
  }

 private:
  struct Input {
    bool boolean;
    int64_t count;
  };

  struct Output {
    bool boolean;
    std::vector<int64_t> shape;
    std::vector<int32_t> cells;
  };

  void ReadStep(Numbers& numbers) {
    Require(cells_ < kMostCells, "the program is too long");
    const auto code = static_cast<Code>(numbers.NextBelow(kCodes));
    const int count = numbers.NextBelow(1024), lists = numbers.NextBelow(1024), stride = RoundUp(count, kWidestVector);
    const int fewest = code < kAdd ? 1 : code < kWhere ? 2 : 3;
    Require(code >= kTotal && count && lists >= fewest, "a step is not complete");
    TinyStep step{code, static_cast<int>(cells_), count, lists, stride, {}};
    for (int list = 0; list < lists; ++list) {
      for (int i = 0; i < stride; ++i) step.cells.push_back(i < count ? numbers.NextBelow(cells_) : step.cells.back());
    }
    steps_.push_back(std::move(step));
  }

  void ReadOutput(Numbers& numbers) {
    Output output{numbers.NextBelow(2) == 1, std::vector<int64_t>(numbers.NextBelow(64)), {}};
    int64_t count = 1;
    for (int64_t& size : output.shape) Require((count *= size = numbers.NextBelow(1024)) < 1024, "an output is large");
    while (count--) output.cells.push_back(numbers.NextBelow(cells_));
    outputs_.push_back(std::move(output));
  }

  int64_t cells_ = 0;
  std::vector<T> constants_;
  std::vector<Input> inputs_;
  std::vector<TinyStep> steps_;
  std::vector<Output> outputs_;
};

}  // namespace

std::unique_ptr<Kernel> NewTiny(const OrtKernelInfo* info) {
  if (Numbers(info, "type").Next() == kFloat) return std::make_unique<Tiny<float>>(info);
  return std::make_unique<Tiny<double>>(info);
}

}  // namespace fused
