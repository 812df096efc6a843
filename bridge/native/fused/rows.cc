// The op AddRows, which is the gradient of an embedding: it adds each row of a matrix at its place in a vector.
#include "instructions.h"

namespace fused {
namespace {

// Inputs: the places, the rows, and the vector unless it is all zeros. The rows are added in order, on one thread.
class AddRows : public Kernel {
 public:
  explicit AddRows(const OrtKernelInfo* info) : symbols_(info) {
    Numbers numbers(info, "sizes");
    for (int64_t& size : sizes_) size = symbols_.NextSize(numbers);
  }

  void Compute(const Call& call) const override {
    auto sizes = sizes_;
    std::for_each(sizes.begin(), sizes.end(), symbols_.Resolver(call));
    const auto [length, rows, width, from_zero] = sizes;
    const auto* places = static_cast<const int64_t*>(call.Input(0, rows * sizeof(int64_t)));
    const auto* updates = static_cast<const float*>(call.Input(1, rows * width * sizeof(float)));
    auto* result = static_cast<float*>(call.Output(0, {length}));
    if (from_zero) std::fill_n(result, length, 0.f);
    else std::copy_n(static_cast<const float*>(call.Input(2, length * sizeof(float))), length, result);
    const auto add = ChosenInstructions().add;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place = places[row] < 0 ? places[row] + length : places[row];  // As in ScatterElements.
      Require(place >= 0 && place <= length - width, "a row is out of range");
      add(updates + row * width, width, result + place);
    }
  }

 private:
  Symbols symbols_;
  std::array<int64_t, 4> sizes_;
};

}  // namespace

std::unique_ptr<Kernel> NewAddRows(const OrtKernelInfo* info) { return std::make_unique<AddRows>(info); }

}  // namespace fused
