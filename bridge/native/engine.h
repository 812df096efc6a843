// Runs a compiled cluster in ONNX Runtime.
#pragma once

#include <string>

#include "api.h"
#include "counters.h"

namespace tfbridge {

// One transfer of a tensor. Keep in step with bridge/native/library.py.
struct Copy {
  enum Why : int64_t { kInput, kVariable, kResult, kGuard, kAlignment };  // The first two go to the backend.
  Why why;
  int64_t index, bytes;  // The index is of a cluster input or output.
};

// Whether results list their copies, for the log.
inline std::atomic<bool> listing_copies{false};

struct Result {
  enum { kAnswered, kDeclined, kFailed } outcome = kDeclined;  // Declined: a guard wants TensorFlow's answer.
  Tensors outputs;
  std::string error;
  int64_t nanoseconds = 0;
  std::vector<Copy> copies;
};

// How Python describes an engine. Keep in step with bridge/native/library.py.
struct EngineSpec {
  OrtSession* session;
  const int64_t* feeds;  // The cluster inputs that the model takes.
  int64_t feed_count;
  int64_t guarded;
  int64_t finite_only;  // Decline a call with a NaN or an infinity among its feeds.
  // The rest is for a backend with memory of its own. Otherwise `memory` is null.
  const OrtMemoryInfo* memory;
  const OrtEnv* environment;
  const int64_t* keeping;  // A `Keeping` for each feed.
  int64_t mirror_bytes;
};

// Wraps TensorFlow's buffers as inputs, and hands ORT's over as outputs, without a copy.
class Engine {
 public:
  Engine(const EngineSpec& spec, std::vector<int> output_types);  // Takes the session over.
  virtual ~Engine() = default;
  Result Run(const Tensors& inputs, Counters& counters) const;

 protected:
  virtual void Answer(const Tensors& inputs, Counters& counters, Result& result) const;
  bool guarded() const { return output_names_.size() > output_types_.size(); }
  void AdoptOutput(Owned<OrtValue> value, Counters& counters, Result& result) const;  // As the result's next output.
  static void Count(Copy::Why why, size_t index, size_t bytes, Counters& counters, Result& result);

  Owned<OrtSession> session_;
  const bool finite_only_;
  std::vector<int64_t> feeds_;
  std::vector<int> output_types_;
  std::vector<std::string> names_;
  std::vector<const char*> input_names_, output_names_;
};

// These names are those of translators/subgraph.py.
inline std::string InputName(size_t index) { return "tfbridge_input_" + std::to_string(index); }
inline std::string OutputName(size_t index) { return "tfbridge_output_" + std::to_string(index); }

}  // namespace tfbridge
