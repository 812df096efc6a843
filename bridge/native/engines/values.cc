#include "values.h"

#include <cstring>
#include <stdexcept>

namespace tfbridge {
namespace {

// ORT sees a complex tensor as real numbers with a last axis of 2.
bool IsComplex(int type) { return type == 8 || type == 18; }

int OnnxType(const TF_Tensor* tensor) {
  // By TF_DataType: float, double, int32, uint8, int16, int8, complex64, int64, bool, bfloat16, uint16, complex128,
  // half, uint32 and uint64.
  static constexpr int kTypes[] = {0, 1, 11, 6, 2, 5, 3, 0, 1, 7, 9, 0, 0, 0, 16, 0, 0, 4, 11, 10, 0, 0, 12, 13};
  return kTypes[tf::TensorType(tensor)];
}

std::vector<int64_t> OnnxDims(const TF_Tensor* tensor) {
  auto dims = Dims(tensor);
  if (IsComplex(tf::TensorType(tensor))) dims.push_back(2);
  return dims;
}

std::vector<int64_t> TensorDims(const OrtValue* value, int type) {
  const auto shape = Create<OrtShape>(ort::GetTensorTypeAndShape, value);
  size_t rank;
  Check(ort::GetDimensionsCount(shape.get(), &rank));
  std::vector<int64_t> dims(rank);
  Check(ort::GetDimensions(shape.get(), dims.data(), rank));
  if (IsComplex(type)) dims.pop_back();
  return dims;
}

size_t Bytes(const std::vector<int64_t>& dims, int type) {
  size_t bytes = tf::DataTypeSize(type);
  for (int64_t size : dims) bytes *= size;
  return bytes;
}

// The inner loop has a fixed length and no exit, so that it is vectorized at -O2.
template <typename Bits>
bool NoneHasAll(const TF_Tensor* tensor, Bits mask) {
  constexpr size_t kBlock = 256;
  const Bits* next = static_cast<const Bits*>(tf::TensorData(tensor));
  size_t left = tf::TensorByteSize(tensor) / sizeof(Bits);
  Bits found = 0;
  for (; left >= kBlock; left -= kBlock, next += kBlock) {
    for (size_t at = 0; at < kBlock; ++at) found |= (next[at] & mask) == mask;
  }
  for (size_t at = 0; at < left; ++at) found |= (next[at] & mask) == mask;
  return !found;
}

}  // namespace

void Check(OrtStatus* status) {
  if (Owned<OrtStatus> failure{status}) throw std::runtime_error(ort::GetErrorMessage(status));
}

const OrtMemoryInfo* HostMemory() {
  static const OrtMemoryInfo* const host = [] {
    OrtMemoryInfo* info;
    Check(ort::CreateCpuMemoryInfo(0, 0, &info));
    return info;
  }();
  return host;
}

void* Data(OrtValue* value) {
  void* data;
  Check(ort::GetTensorMutableData(value, &data));
  return data;
}

Owned<OrtValue> View(const OrtMemoryInfo* memory, void* data, const TF_Tensor* like) {
  const auto dims = OnnxDims(like);
  return Create<OrtValue>(ort::CreateTensorWithDataAsOrtValue, memory, data, tf::TensorByteSize(like), dims.data(),
                          dims.size(), OnnxType(like));
}

Owned<OrtValue> Allocate(OrtAllocator* allocator, const TF_Tensor* like) {
  const auto dims = OnnxDims(like);
  return Create<OrtValue>(ort::CreateTensorAsOrtValue, allocator, dims.data(), dims.size(), OnnxType(like));
}

bool AllFinite(const TF_Tensor* tensor) {
  switch (OnnxType(tensor)) {  // The masks are the exponents of float, half, double and bfloat16.
    case 1: return NoneHasAll<uint32_t>(tensor, 0x7f800000);
    case 10: return NoneHasAll<uint16_t>(tensor, 0x7c00);
    case 11: return NoneHasAll<uint64_t>(tensor, 0x7ff0000000000000);
    case 16: return NoneHasAll<uint16_t>(tensor, 0x7f80);
    default: return true;
  }
}

bool SameBytes(const TF_Tensor* a, const TF_Tensor* b) {
  const size_t bytes = tf::TensorByteSize(a);
  return bytes == tf::TensorByteSize(b) && (!bytes || std::memcmp(tf::TensorData(a), tf::TensorData(b), bytes) == 0);
}

Owned<TF_Tensor> NewTensor(int type, const std::vector<int64_t>& dims) {
  Owned<TF_Tensor> tensor(tf::AllocateTensor(type, dims.data(), dims.size(), Bytes(dims, type)));
  if (!tensor || (Bytes(dims, type) && !tf::TensorData(tensor.get()))) throw std::bad_alloc();
  return tensor;
}

Owned<TF_Tensor> Duplicate(const TF_Tensor* tensor) {
  auto copy = NewTensor(tf::TensorType(tensor), Dims(tensor));
  if (const size_t bytes = tf::TensorByteSize(tensor)) {
    std::memcpy(tf::TensorData(copy.get()), tf::TensorData(tensor), bytes);
  }
  return copy;
}

Owned<TF_Tensor> TensorLike(const OrtValue* value, int type) { return NewTensor(type, TensorDims(value, type)); }

void ReleaseAdopted(void*, size_t, void* value) {
  if (value) ort::ReleaseValue(static_cast<OrtValue*>(value));
}

Owned<TF_Tensor> Adopt(Owned<OrtValue> value, int type) {
  const auto dims = TensorDims(value.get(), type);
  const size_t bytes = Bytes(dims, type);
  if (bytes == 0) return TensorLike(value.get(), type);
  void* data = Data(value.get());
  return Owned<TF_Tensor>(tf::NewTensor(type, dims.data(), dims.size(), data, bytes, ReleaseAdopted, value.release()));
}

}  // namespace tfbridge
