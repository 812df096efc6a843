// Registers the cluster op and its kernel.
#include <algorithm>

#include "../clusters/registry.h"
#include "late_errors.h"
#include "reserve.h"

namespace tfbridge {
namespace {

constexpr char kOp[] = "TfbridgeCluster";

std::string Attribute(TF_OpKernelConstruction* construction, const char* name) {
  Owned<TF_Status> status(tf::NewStatus());
  int items = 0, length = 0;
  tf::OpKernelConstruction_GetAttrSize(construction, name, &items, &length, status.get());
  std::string text(length, '\0');
  tf::OpKernelConstruction_GetAttrString(construction, name, text.data(), text.size(), status.get());
  return text;
}

std::vector<int> Types(TF_OpKernelConstruction* construction, const char* name) {
  Owned<TF_Status> status(tf::NewStatus());
  int items = 0, length = 0;
  tf::OpKernelConstruction_GetAttrSize(construction, name, &items, &length, status.get());
  std::vector<int> types(std::max(items, 0));
  tf::OpKernelConstruction_GetAttrTypeList(construction, name, types.data(), types.size(), status.get());
  return types;
}

// A kernel is one user of a cluster.
struct Kernel {
  Cluster* cluster;
  LateErrors late_errors;
};

void* Create(TF_OpKernelConstruction* construction) {
  const auto cluster = registry.Open({Attribute(construction, "subgraph"), Attribute(construction, "spec"),
                                      Types(construction, "Tin").size(), Types(construction, "Tout")});
  return new Kernel{cluster.get(), LateErrors(Attribute(construction, "late_errors"))};
}

void Delete(void* state) {
  const std::unique_ptr<Kernel> kernel(static_cast<Kernel*>(state));
  registry.AddUsers(kernel->cluster->id, -1);
}

void Compute(void* state, TF_OpKernelContext* context) {
  auto& [cluster, late_errors] = *static_cast<Kernel*>(state);
  Owned<TF_Status> status(tf::NewStatus());
  Inputs inputs(tf::NumInputs(context));
  Tensors owned;
  owned.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size() && Ok(status.get()); ++i) {
    tf::GetInput(context, i, &inputs[i], status.get());
    owned.emplace_back(inputs[i]);
  }
  if (Ok(status.get())) {
    Tensors outputs = cluster->Run(inputs, Mode::kEither, status.get()).outputs;
    if (Ok(status.get())) {
      tf::SetOutput(context, outputs.size(), LateErrors::NoFailure(), status.get());
    } else {
      outputs = late_errors.Salvage(cluster->definition, inputs, status.get());
    }
    for (size_t i = 0; i < outputs.size() && Ok(status.get()); ++i) {
      tf::SetOutput(context, i, outputs[i].get(), status.get());
    }
  }
  if (!Ok(status.get())) tf::OpKernelContext_Failure(context, status.get());
}

}  // namespace

TFBRIDGE_EXPORT void tfbridge_register_kernel(TF_Status* status) {
  void* op = tf::NewOpDefinitionBuilder(kOp);
  tf::OpDefinitionBuilderAddInput(op, "inputs: Tin");
  tf::OpDefinitionBuilderAddOutput(op, "outputs: Tout");
  tf::OpDefinitionBuilderAddOutput(op, "failure: int64");
  tf::OpDefinitionBuilderAddAttr(op, "late_errors: string");
  for (const char* attr : {"Tin: list(type) >= 0", "Tout: list(type)", "subgraph: string", "spec: string"}) {
    tf::OpDefinitionBuilderAddAttr(op, attr);
  }
  tf::OpDefinitionBuilderSetShapeInferenceFunction(op, tf::ShapeInferenceContextSetUnknownShape);
  tf::RegisterOpDefinition(op, status);
  if (tf::GetCode(status) != TF_OK) return;
  tf::RegisterKernelBuilder(kOp, tf::NewKernelBuilder(kOp, "CPU", Create, Compute, Delete), status);
  if (Ok(status)) RegisterLateErrorOps(status);
  if (Ok(status)) RegisterReserveOps(status);
}

}  // namespace tfbridge
