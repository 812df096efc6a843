#include "route.h"

#include <algorithm>
#include <cstring>

namespace tfbridge {
namespace {

// An element's bits, as a signed integer of its width.
int64_t Element(const TF_Tensor* tensor, int64_t index) {
  const void* data = tf::TensorData(tensor);
  switch (tf::DataTypeSize(tf::TensorType(tensor))) {
    case 1: return static_cast<const int8_t*>(data)[index];
    case 2: return static_cast<const int16_t*>(data)[index];
    case 4: return static_cast<const int32_t*>(data)[index];
    default: return static_cast<const int64_t*>(data)[index];
  }
}

}  // namespace

Frozen::Frozen(int64_t input, const TF_Tensor* tensor, bool by_bytes) : input_(input), dims_(Dims(tensor)) {
  const char* data = static_cast<const char*>(tf::TensorData(tensor));
  if (by_bytes) {
    bytes_.assign(data, data + tf::TensorByteSize(tensor));
  } else {
    held_ = Hold(tensor);
  }
}

bool Frozen::Unchanged(const Tensors& inputs) const {
  const TF_Tensor* tensor = inputs[input_].get();
  if (tf::NumDims(tensor) != static_cast<int>(dims_.size())) return false;
  for (size_t axis = 0; axis < dims_.size(); ++axis) {
    if (tf::Dim(tensor, axis) != dims_[axis]) return false;
  }
  if (held_) return tf::TensorData(tensor) == tf::TensorData(held_.get());
  return bytes_.empty() || std::memcmp(tf::TensorData(tensor), bytes_.data(), bytes_.size()) == 0;
}

// Python orders the steps so that a rank is checked before its sizes are read, and sizes before elements.
bool Route::Fits(const Tensors& inputs) const {
  std::vector<int64_t> v(program.size());
  for (size_t at = 0; at < program.size(); ++at) {
    const auto [kind, a, b, c] = program[at];
    bool ok = true;
    switch (kind) {
      case Step::kRank: ok = tf::NumDims(inputs[a].get()) == b; break;
      case Step::kSizeIs: ok = tf::Dim(inputs[a].get(), b) == c; break;
      case Step::kElementIs: ok = Element(inputs[a].get(), b) == c; break;
      case Step::kConst: v[at] = a; break;
      case Step::kSize: ok = (v[at] = tf::Dim(inputs[a].get(), b)) > 0; break;
      case Step::kElement: v[at] = Element(inputs[a].get(), b); break;
      case Step::kAdd: ok = !__builtin_add_overflow(v[a], v[b], &v[at]); break;
      case Step::kMul: ok = !__builtin_mul_overflow(v[a], v[b], &v[at]); break;
      case Step::kFloorDiv:
        ok = v[b] != 0 && v[a] != INT64_MIN;
        if (ok) v[at] = v[a] / v[b] - (v[a] % v[b] != 0 && (v[a] < 0) != (v[b] < 0));
        break;
      case Step::kMin: v[at] = std::min(v[a], v[b]); break;
      case Step::kMax: v[at] = std::max(v[a], v[b]); break;
      case Step::kZero: ok = v[a] == 0; break;
      case Step::kNonZero: ok = v[a] != 0; break;
      case Step::kNotNegative: ok = v[a] >= 0; break;
    }
    if (!ok) return false;
  }
  return true;
}

}  // namespace tfbridge
