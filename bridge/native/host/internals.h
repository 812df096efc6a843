// The only native code that looks inside TensorFlow's C++ objects, for things that its C API does not tell.
// Each layout is first tried on objects of known contents. If it has moved, these give their safe answers.
#pragma once

#include "../core/api.h"

namespace tfbridge {

// Whether something other than TensorFlow, such as a NumPy array, may own the tensor's memory. If not, the same
// address means the same value for as long as the tensor is held, but for what views.h notices.
bool MayChangeInPlace(const TF_Tensor* tensor);

// The object that counts references to the tensor's memory, or null.
const void* BufferOf(const TF_Tensor* tensor);

// Of such an object.
int64_t ReferencesTo(const void* buffer);
const void* DataOf(const void* buffer);

// Where the variable behind a resource handle keeps its `BufferOf`, or null. It is valid while the handle lives.
const void* const* BufferSlotOf(const TF_Tensor* handle);

// Finds that place, given a variable's handle and its value. Returns whether it did.
bool LearnVariableLayout(const TF_Tensor* handle, const TF_Tensor* value);

}  // namespace tfbridge
