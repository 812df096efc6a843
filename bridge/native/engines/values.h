// Views of TensorFlow's tensors as ONNX Runtime's values, and back. Failures are thrown.
#pragma once

#include "../core/api.h"

namespace tfbridge {

void Check(OrtStatus* status);

// Calls an ORT function whose last parameter receives an object to release.
template <typename T, typename Function, typename... Arguments>
Owned<T> Create(Function function, Arguments... arguments) {
  T* made = nullptr;
  Check(function(arguments..., &made));
  return Owned<T>(made);
}

const OrtMemoryInfo* HostMemory();
void* Data(OrtValue* value);

// `data`, which lies in `memory`, with the type and shape of `like`. The value does not own it.
Owned<OrtValue> View(const OrtMemoryInfo* memory, void* data, const TF_Tensor* like);
inline Owned<OrtValue> Wrap(const TF_Tensor* tensor) { return View(HostMemory(), tf::TensorData(tensor), tensor); }
Owned<OrtValue> Allocate(OrtAllocator* allocator, const TF_Tensor* like);

bool AllFinite(const TF_Tensor* tensor);
bool SameBytes(const TF_Tensor* a, const TF_Tensor* b);

// A new tensor of this TF_DataType.
Owned<TF_Tensor> NewTensor(int type, const std::vector<int64_t>& dims);
Owned<TF_Tensor> Duplicate(const TF_Tensor* tensor);

// Frees the value behind a tensor that `Adopt` made.
void ReleaseAdopted(void* data, size_t bytes, void* value);

// A new tensor of this TF_DataType, with the value's shape.
Owned<TF_Tensor> TensorLike(const OrtValue* value, int type);

// A tensor that owns a value in host memory. TensorFlow copies one that is not aligned to its liking.
Owned<TF_Tensor> Adopt(Owned<OrtValue> value, int type);

}  // namespace tfbridge
