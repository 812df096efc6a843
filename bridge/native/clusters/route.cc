#include "route.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "../host/internals.h"
#include "../engines/values.h"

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

// Set once a view has spoilt a compilation, so that a program which keeps looking at its weights spoils no other.
std::atomic<bool> compile_from_copies{false};

}  // namespace

TFBRIDGE_EXPORT Freezing* tfbridge_begin_freezing(const TF_Tensor* tensor) {
  auto watch = Watch::Of(tensor);
  const int64_t openings = watch->openings();
  return new Freezing{std::move(watch), openings};
}

// A new tensor for the compiler to read, or null if it may read the variable's.
TFBRIDGE_EXPORT TF_Tensor* tfbridge_copy_to_compile(Freezing* freezing, const TF_Tensor* tensor) try {
  const auto kept = freezing->watch->Copy();
  auto copy = kept ? Hold(kept.get()) : compile_from_copies ? Duplicate(tensor) : nullptr;
  freezing->copied = copy != nullptr;
  return copy.release();
} catch (const std::bad_alloc&) {
  return nullptr;
}

TFBRIDGE_EXPORT void tfbridge_end_freezing(Freezing* freezing) { delete freezing; }

FrozenWeight::FrozenWeight(const WeightSpec& spec)
    : input_(spec.input),
      value_(Hold(spec.tensor)),
      watch_(spec.freezing ? spec.freezing->watch : nullptr),
      spoilt_(watch_ && !spec.freezing->copied && watch_->openings() != spec.freezing->openings),
      buffer_(watch_ && !spoilt_ ? BufferOf(value_.get()) : nullptr) {
  if (spoilt_) compile_from_copies = true;
}

const void* FrozenWeight::buffer() const {
  const void* buffer = buffer_;
  if (!buffer || !watch_->steady()) return nullptr;
  const auto latest = Latest();
  return !latest || latest->steady() ? buffer : nullptr;
}

bool FrozenWeight::Unchanged(const Inputs& inputs) const {
  const TF_Tensor *now = inputs[input_], *then = value_.get();
  if (watch_ && (spoilt_ || !watch_->Unchanged())) return false;
  if (now == then) return true;
  const int rank = tf::NumDims(now);
  if (rank != tf::NumDims(then)) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (tf::Dim(now, axis) != tf::Dim(then, axis)) return false;
  }
  if (!watch_) return SameBytes(now, then);
  if (tf::TensorData(now) == watch_->data()) return true;
  if (const auto latest = Latest(); latest && tf::TensorData(now) == latest->data()) return latest->Unchanged();
  if (!SameBytes(now, then)) return false;
  static std::mutex moving;  // Keeps `latest_` and `buffer_` in step.
  if (std::unique_lock lock(moving, std::try_to_lock); lock && !MayChangeInPlace(now)) {
    buffer_ = nullptr;
    std::atomic_store(&latest_, Watch::Of(now));
    moved_ = true;
    buffer_ = BufferOf(now);
  }
  return true;
}

void Route::NoteTime(int64_t nanoseconds) {
  const int64_t end = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (last_end.exchange(end) > end - nanoseconds) return;  // It shared the cores with another call.
  if (!longest_usual || (shortest_usual <= nanoseconds && nanoseconds <= longest_usual)) return;
  if (++unusual_calls >= unusual_calls_allowed) review_at = 0;
}

int64_t Route::CountFailure(int64_t guard) {
  std::lock_guard lock(counting);
  return ++guard_failures[guard];
}

// Python orders the steps so that a rank is checked before its sizes are read, and sizes before elements.
bool Route::Fits(const Inputs& inputs) const {
  std::vector<int64_t> v(program.size());
  for (size_t at = 0; at < program.size(); ++at) {
    const auto [kind, a, b, c] = program[at];
    bool ok = true;
    switch (kind) {
      case StepKind::kRank: ok = tf::NumDims(inputs[a]) == b; break;
      case StepKind::kSizeIs: ok = tf::Dim(inputs[a], b) == c; break;
      case StepKind::kElementIs: ok = Element(inputs[a], b) == c; break;
      case StepKind::kConst: v[at] = a; break;
      case StepKind::kSize: ok = (v[at] = tf::Dim(inputs[a], b)) > 0; break;
      case StepKind::kElement: v[at] = Element(inputs[a], b); break;
      case StepKind::kAdd: ok = !__builtin_add_overflow(v[a], v[b], &v[at]); break;
      case StepKind::kMul: ok = !__builtin_mul_overflow(v[a], v[b], &v[at]); break;
      case StepKind::kFloorDiv:
        ok = v[b] != 0 && v[a] != INT64_MIN;
        if (ok) v[at] = v[a] / v[b] - (v[a] % v[b] != 0 && (v[a] < 0) != (v[b] < 0));
        break;
      case StepKind::kMin: v[at] = std::min(v[a], v[b]); break;
      case StepKind::kMax: v[at] = std::max(v[a], v[b]); break;
      case StepKind::kZero: ok = v[a] == 0; break;
      case StepKind::kNonZero: ok = v[a] != 0; break;
      case StepKind::kNotNegative: ok = v[a] >= 0; break;
    }
    if (!ok) return false;
  }
  return true;
}

}  // namespace tfbridge
