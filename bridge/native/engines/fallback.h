// Runs a cluster's original nodes in a nested TensorFlow session. It needs no Python, so it works with the gate shut.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "../core/api.h"

namespace tfbridge {

// The serialized ConfigProto of TensorFlow's runtimes that we start.
const std::string& FallbackConfig();

class Fallback {
 public:
  Fallback(const std::string& graph, size_t inputs, size_t outputs);
  ~Fallback();
  // On failure `status` holds the error that plain TensorFlow would have raised.
  Tensors Run(const Inputs& inputs, TF_Status* status);
  // Runs the named node and all that it needs.
  void RunOnThisThread(const Inputs& inputs, const char* target, TF_Status* status);

 private:
  void Start(TF_Status* status);

  const std::string& graph_;
  std::vector<std::string> names_;
  std::vector<const char*> feeds_, fetches_;
  std::mutex mutex_;
  TF_Session* session_ = nullptr;
  std::atomic<bool> slow_{false};
};

}  // namespace tfbridge
