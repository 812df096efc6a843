// What the core lends to the library of our ORT ops: TensorFlow's kernels. Both include this, and nothing may be thrown
// from one into the other.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tfbridge {

// A run that fails with this in its message is one for TensorFlow to answer, and no fault.
constexpr char kLeftToTensorFlow[] = "tfbridge leaves this call to TensorFlow";

struct LentTensor {
  int type;  // A TF_DataType.
  const int64_t* dims;
  size_t rank;
  void* data;
  size_t bytes;
};

struct Lender {
  void* (*open)(const char* description, size_t length);  // Null if TensorFlow has no such op.
  void (*close)(void* kernel);
  // Calls `take` with each output, which lasts until that returns. False if the kernel fails, or `take` does.
  bool (*run)(void* kernel, const LentTensor* inputs, size_t input_count, size_t output_count,
              bool (*take)(void* taker, size_t index, const LentTensor* output), void* taker);
};

}  // namespace tfbridge
