// Runs a compiled cluster on a device with memory of its own, and makes every transfer itself.
#pragma once

#include "engine.h"
#include "mirrors.h"

namespace tfbridge {

class DeviceEngine : public Engine {
 public:
  DeviceEngine(const EngineSpec& spec, std::vector<int> output_types);
  ~DeviceEngine() override;

 private:
  using Values = std::vector<Owned<OrtValue>>;
  using Mirrors = std::vector<std::shared_ptr<Mirror>>;

  void Answer(const Inputs& inputs, const OrtRunOptions* options, Counters& counters, Result& result) const override;
  void Prepare() const;
  Owned<OrtValue> Feed(size_t position, const TF_Tensor* tensor, Mirrors& in_use, Counters& counters,
                       Result& result) const;
  Values RunBound(const Values& fed, const OrtRunOptions* options) const;
  Owned<TF_Tensor> Download(const OrtValue* value, int type) const;
  void Transfer(const OrtValue* from, OrtValue* to) const;

  const OrtMemoryInfo* const memory_;
  const OrtEnv* const environment_;
  const std::vector<InputKind> kinds_;
  const size_t mirror_bytes_;

  // These are used under DeviceMutex.
  mutable Owned<OrtAllocator> allocator_;
  mutable std::vector<bool> input_on_device_, output_on_device_;  // ORT keeps sizes on the host.
  mutable Mirrors input_mirrors_, output_mirrors_;  // Each one's latest value.
};

}  // namespace tfbridge
