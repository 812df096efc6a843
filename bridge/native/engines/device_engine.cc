#include "device_engine.h"

#include "../host/internals.h"
#include "values.h"

namespace tfbridge {
namespace {

constexpr int kFloat = 1;  // As a TF_DataType.

template <typename Query>
std::vector<bool> OnDevice(Query query, const OrtSession* session, size_t count) {
  std::vector<const OrtMemoryInfo*> places(count);
  if (count) Check(query(session, places.data(), count));
  std::vector<bool> on_device;
  for (const OrtMemoryInfo* place : places) {
    int device_type = 0, host_accessible = place ? ort::MemoryInfoGetDeviceMemType(place) : 0;
    if (place) ort::MemoryInfoGetDeviceType(place, &device_type);
    on_device.push_back(device_type != 0 && !host_accessible);
  }
  return on_device;
}

}  // namespace

DeviceEngine::DeviceEngine(const EngineSpec& spec, std::vector<int> output_types)
    : Engine(spec, std::move(output_types)),
      memory_(spec.memory),
      environment_(spec.environment),
      kinds_(spec.kinds, spec.kinds + spec.feed_count),
      mirror_bytes_(spec.mirror_bytes),
      input_mirrors_(feeds_.size()),
      output_mirrors_(output_types_.size()) {}

DeviceEngine::~DeviceEngine() {
  std::lock_guard lock(DeviceMutex());
  input_mirrors_.clear();
  output_mirrors_.clear();
  Mirror::EvictAllOf(this);  // Other engines may share them, but their memory is this session's.
  allocator_.reset();
  session_.reset();
}

void DeviceEngine::Prepare() const {
  input_on_device_ = OnDevice(ort::SessionGetMemoryInfoForInputs, session_.get(), input_names_.size());
  output_on_device_ = OnDevice(ort::SessionGetMemoryInfoForOutputs, session_.get(), output_names_.size());
  allocator_ = Create<OrtAllocator>(ort::CreateAllocator, session_.get(), memory_);
}

void DeviceEngine::Answer(const Inputs& inputs, const OrtRunOptions* options, Counters& counters,
                          Result& result) const {
  std::lock_guard lock(DeviceMutex());
  if (!allocator_) Prepare();
  Mirrors in_use;
  Values fed;
  for (size_t at = 0; at < feeds_.size(); ++at) {
    fed.push_back(Feed(at, inputs[feeds_[at]], in_use, counters, result));
  }
  Values fetched = RunBound(fed, options);
  fed.clear();
  in_use.clear();
  Mirror::EvictBeyond(mirror_bytes_);
  if (guarded()) {
    const bool on_device = output_on_device_.back();
    const auto guard = on_device ? Download(fetched.back().get(), kFloat) : Adopt(std::move(fetched.back()), kFloat);
    if (on_device) Count(CopyReason::kGuard, 0, sizeof(float), counters, result);
    if (*static_cast<float*>(tf::TensorData(guard.get())) != 0) return;
  }
  for (size_t index = 0; index < output_types_.size(); ++index) {
    if (!output_on_device_[index]) {
      AdoptOutput(std::move(fetched[index]), counters, result);
      continue;
    }
    const TF_Tensor* tensor = result.outputs.emplace_back(Download(fetched[index].get(), output_types_[index])).get();
    const size_t bytes = tf::TensorByteSize(tensor);
    Count(CopyReason::kResult, index, bytes, counters, result);
    output_mirrors_[index] =
        bytes ? std::make_shared<Mirror>(memory_, Hold(tensor), std::move(fetched[index]), this) : nullptr;
  }
  Mirror::EvictBeyond(mirror_bytes_);
  result.outcome = Outcome::kAnswered;
}

// The value to bind for one input. It may be a view of a mirror, which is then added to `in_use`.
Owned<OrtValue> DeviceEngine::Feed(size_t position, const TF_Tensor* tensor, Mirrors& in_use, Counters& counters,
                                   Result& result) const {
  const size_t bytes = tf::TensorByteSize(tensor);
  if (!input_on_device_[position]) return Wrap(tensor);
  if (bytes == 0) return Allocate(allocator_.get(), tensor);
  const bool stays = kinds_[position] != InputKind::kTensor;
  const bool by_bytes = kinds_[position] == InputKind::kVariable && MayChangeInPlace(tensor);
  auto mirror = Mirror::Find(memory_, tensor);
  auto& kept = input_mirrors_[position];
  if (!mirror && by_bytes && kept && kept->host() && SameBytes(kept->host(), tensor)) {
    mirror = Mirror::Find(memory_, kept->host());
  }
  if (!mirror) {
    auto device = Allocate(allocator_.get(), tensor);
    Transfer(Wrap(tensor).get(), device.get());
    Count(stays ? CopyReason::kVariable : CopyReason::kInput, feeds_[position], bytes, counters, result);
    if (!stays) return device;
    mirror = std::make_shared<Mirror>(memory_, by_bytes ? Duplicate(tensor) : Hold(tensor), std::move(device), this);
  }
  in_use.push_back(mirror);
  if (stays) kept = mirror;
  return View(memory_, Data(mirror->device()), tensor);
}

DeviceEngine::Values DeviceEngine::RunBound(const Values& fed, const OrtRunOptions* options) const {
  const auto binding = Create<OrtIoBinding>(ort::CreateIoBinding, session_.get());
  for (size_t at = 0; at < fed.size(); ++at) Check(ort::BindInput(binding.get(), input_names_[at], fed[at].get()));
  for (size_t at = 0; at < output_names_.size(); ++at) {
    Check(ort::BindOutputToDevice(binding.get(), output_names_[at], output_on_device_[at] ? memory_ : HostMemory()));
  }
  Check(ort::SynchronizeBoundInputs(binding.get()));
  Check(ort::RunWithBinding(session_.get(), options, binding.get()));
  Check(ort::SynchronizeBoundOutputs(binding.get()));
  OrtAllocator* heap;
  OrtValue** values;
  size_t count;
  Check(ort::GetAllocatorWithDefaultOptions(&heap));
  Check(ort::GetBoundOutputValues(binding.get(), heap, &values, &count));
  Values fetched(values, values + count);
  Check(ort::AllocatorFree(heap, values));
  return fetched;
}

Owned<TF_Tensor> DeviceEngine::Download(const OrtValue* value, int type) const {
  auto tensor = TensorLike(value, type);
  if (tf::TensorByteSize(tensor.get())) Transfer(value, Wrap(tensor.get()).get());
  return tensor;
}

void DeviceEngine::Transfer(const OrtValue* from, OrtValue* to) const {
  Check(ort::CopyTensors(environment_, &from, &to, nullptr, 1));
}

}  // namespace tfbridge
