// Runs a compiled cluster in ONNX Runtime.
#pragma once

#include <string>

#include "api.h"
#include "counters.h"

namespace tfbridge {

struct Result {
  enum { kAnswered, kDeclined, kFailed } outcome = kDeclined;  // Declined: a guard wants TensorFlow's answer.
  Tensors outputs;
  std::string error;
  int64_t nanoseconds = 0;
};

// How Python describes an engine. Keep in step with bridge/native/library.py.
struct EngineSpec {
  OrtSession* session;
  const int64_t* feeds;  // The cluster inputs that the model takes.
  int64_t feed_count;
  int64_t guarded;
};

// Wraps TensorFlow's buffers as inputs, and hands ORT's over as outputs, without a copy.
class Engine {
 public:
  Engine(const EngineSpec& spec, std::vector<int> output_types);  // Takes the session over.
  Result Run(const Tensors& inputs, Counters& counters) const;

 private:
  void Answer(const Tensors& inputs, Counters& counters, Result& result) const;

  Owned<OrtSession> session_;
  std::vector<int64_t> feeds_;
  std::vector<int> output_types_;
  std::vector<std::string> names_;
  std::vector<const char*> input_names_, output_names_;
};

// These names are those of translators/subgraph.py.
inline std::string InputName(size_t index) { return "tfbridge_input_" + std::to_string(index); }
inline std::string OutputName(size_t index) { return "tfbridge_output_" + std::to_string(index); }

}  // namespace tfbridge
