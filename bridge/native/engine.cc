#include "engine.h"

#include <stdexcept>

namespace tfbridge {
namespace {

void Check(OrtStatus* status) {
  if (Owned<OrtStatus> failure{status}) throw std::runtime_error(ort::GetErrorMessage(status));
}

// ORT sees a complex tensor as real numbers with a last axis of 2.
bool IsComplex(int type) { return type == 8 || type == 18; }

int OnnxType(int type) {
  // By TF_DataType: float, double, int32, uint8, int16, int8, complex64, int64, bool, bfloat16, uint16, complex128,
  // half, uint32 and uint64.
  static constexpr int kTypes[] = {0, 1, 11, 6, 2, 5, 3, 0, 1, 7, 9, 0, 0, 0, 16, 0, 0, 4, 11, 10, 0, 0, 12, 13};
  return kTypes[type];
}

Owned<OrtValue> Wrap(const TF_Tensor* tensor) {
  static const OrtMemoryInfo* const host = [] {
    OrtMemoryInfo* info;
    Check(ort::CreateCpuMemoryInfo(0, 0, &info));
    return info;
  }();
  const int type = tf::TensorType(tensor);
  auto dims = Dims(tensor);
  if (IsComplex(type)) dims.push_back(2);
  OrtValue* value;
  Check(ort::CreateTensorWithDataAsOrtValue(host, tf::TensorData(tensor), tf::TensorByteSize(tensor), dims.data(),
                                            dims.size(), OnnxType(type), &value));
  return Owned<OrtValue>(value);
}

void* Data(OrtValue* value) {
  void* data;
  Check(ort::GetTensorMutableData(value, &data));
  return data;
}

std::vector<int64_t> Dims(const OrtValue* value, int type) {
  OrtShape* shape;
  Check(ort::GetTensorTypeAndShape(value, &shape));
  Owned<OrtShape> owner(shape);
  size_t rank;
  Check(ort::GetDimensionsCount(shape, &rank));
  std::vector<int64_t> dims(rank);
  Check(ort::GetDimensions(shape, dims.data(), rank));
  if (IsComplex(type)) dims.pop_back();
  return dims;
}

Owned<TF_Tensor> Adopt(Owned<OrtValue> value, int type, Counters& counters) {
  const auto dims = Dims(value.get(), type);
  size_t bytes = tf::DataTypeSize(type);
  for (int64_t size : dims) bytes *= size;
  if (bytes == 0) return Owned<TF_Tensor>(tf::AllocateTensor(type, dims.data(), dims.size(), 0));
  void* data = Data(value.get());
  const auto release = [](void*, size_t, void* owner) { ort::ReleaseValue(static_cast<OrtValue*>(owner)); };
  Owned<TF_Tensor> tensor(tf::NewTensor(type, dims.data(), dims.size(), data, bytes, release, value.release()));
  if (tf::TensorData(tensor.get()) != data) {  // TensorFlow copies a buffer that is not aligned to its liking.
    counters.Add(kCopiesToTensorFlow, 1);
    counters.Add(kBytesToTensorFlow, bytes);
  }
  return tensor;
}

}  // namespace

Engine::Engine(const EngineSpec& spec, std::vector<int> output_types)
    : session_(spec.session), feeds_(spec.feeds, spec.feeds + spec.feed_count), output_types_(std::move(output_types)) {
  for (int64_t feed : feeds_) names_.push_back(InputName(feed));
  for (size_t index = 0; index < output_types_.size(); ++index) names_.push_back(OutputName(index));
  if (spec.guarded) names_.push_back("tfbridge_guard");
  for (const auto& name : names_) (input_names_.size() < feeds_.size() ? input_names_ : output_names_).push_back(name.c_str());
}

Result Engine::Run(const Tensors& inputs, Counters& counters) const {
  Result result;
  try {
    Answer(inputs, counters, result);
  } catch (const std::exception& error) {
    result = {Result::kFailed, {}, error.what()};
  }
  return result;
}

void Engine::Answer(const Tensors& inputs, Counters& counters, Result& result) const {
  std::vector<Owned<OrtValue>> fed, fetched(output_names_.size());
  fed.reserve(feeds_.size());
  for (int64_t feed : feeds_) fed.push_back(Wrap(inputs[feed].get()));
  Check(ort::Run(session_.get(), nullptr, input_names_.data(), reinterpret_cast<OrtValue**>(fed.data()), fed.size(),
                 output_names_.data(), fetched.size(), reinterpret_cast<OrtValue**>(fetched.data())));
  if (fetched.size() > output_types_.size() && *static_cast<float*>(Data(fetched.back().get())) != 0) return;
  for (size_t index = 0; index < output_types_.size(); ++index) {
    result.outputs.push_back(Adopt(std::move(fetched[index]), output_types_[index], counters));
  }
  result.outcome = Result::kAnswered;
}

}  // namespace tfbridge
