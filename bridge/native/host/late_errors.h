// Lets a cluster fail in part, as its nodes would: after an error, TensorFlow still runs all that does not depend on it.
// passes/clusters/late_errors.py describes the two ops that do this.
#pragma once

#include <optional>

#include "../clusters/cluster.h"

namespace tfbridge {

class LateErrors {
 public:
  // `additions` is a GraphDef of the nodes that keep what the cluster's graph gets done. It may be empty.
  explicit LateErrors(std::string additions) : graph_(std::move(additions)) {}

  // For a call that has failed with `status`: its outputs, empty where there is none, and then the failure. If the
  // error cannot be left to the nodes that await the outputs, this gives nothing, and `status` stays.
  Tensors Salvage(const Definition& definition, const Inputs& inputs, TF_Status* status);

  // The last output of a call that has not failed.
  static const TF_Tensor* NoFailure();

 private:
  std::string graph_;
  std::once_flag started_;
  std::optional<Fallback> session_;
};

void RegisterLateErrorOps(TF_Status* status);

}  // namespace tfbridge
