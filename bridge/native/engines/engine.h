// Runs a compiled cluster in ONNX Runtime.
#pragma once

#include <string>

#include "../core/counters.h"
#include "../core/shared.h"

namespace tfbridge {

// Whether results list their copies, for the log.
inline std::atomic<bool> listing_copies{false};

struct Result {
  Outcome outcome = Outcome::kDeclined;
  Tensors outputs;
  std::string error;
  int64_t nanoseconds = 0;
  std::vector<Copy> copies;
  int64_t guard = 0, guard_failures = 0;  // See `Attempt`.
};

// Wraps TensorFlow's buffers as inputs, and hands ORT's over as outputs, without a copy.
class Engine {
 public:
  Engine(const EngineSpec& spec, std::vector<int> output_types);  // Takes the session over.
  virtual ~Engine();
  Result Run(const Inputs& inputs, Counters& counters, const OrtRunOptions* options = nullptr) const;

 protected:
  virtual void Answer(const Inputs& inputs, const OrtRunOptions* options, Counters& counters, Result& result) const;
  bool guarded() const { return output_names_.size() > output_types_.size(); }
  void AdoptOutput(Owned<OrtValue> value, Counters& counters, Result& result) const;  // As the result's next output.
  static void Count(CopyReason why, size_t index, size_t bytes, Counters& counters, Result& result);

  Owned<OrtSession> session_;
  const int64_t id_;
  const bool finite_only_;
  std::vector<int64_t> feeds_;
  std::vector<int> output_types_;
  std::vector<std::string> names_;
  std::vector<const char*> input_names_, output_names_;
};

// These names are those of translators/graphdef/subgraph.py.
inline std::string InputName(size_t index) { return "tfbridge_input_" + std::to_string(index); }
inline std::string OutputName(size_t index) { return "tfbridge_output_" + std::to_string(index); }

}  // namespace tfbridge
