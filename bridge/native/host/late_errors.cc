#include "late_errors.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "../engines/values.h"

namespace tfbridge {
namespace {

constexpr int kInt64 = 9;

// What the salvaging run on this thread has got done.
struct Kept {
  std::map<int64_t, Owned<TF_Tensor>> outputs;
  std::set<int64_t> exits;
};
thread_local Kept* kept = nullptr;

// A failure is an int64 vector: the error's code, how many exits were reached, those exits, and the message's bytes.
// Output `n` counts as exit `~n` if it has a value.
Owned<TF_Tensor> Failure(const TF_Status* status, const std::set<int64_t>& exits) {
  std::vector<int64_t> items{tf::GetCode(status), static_cast<int64_t>(exits.size())};
  items.insert(items.end(), exits.begin(), exits.end());
  const char* message = tf::Message(status);
  const size_t start = items.size(), length = std::strlen(message);
  items.resize(start + length / sizeof(int64_t) + 1);
  std::memcpy(&items[start], message, length);
  auto tensor = NewTensor(kInt64, {static_cast<int64_t>(items.size())});
  std::memcpy(tf::TensorData(tensor.get()), items.data(), items.size() * sizeof(int64_t));
  return tensor;
}

// The state of either kernel is its number.
void* Create(TF_OpKernelConstruction* construction) {
  int64_t number = 0;
  tf::OpKernelConstruction_GetAttrInt64(construction, "number", &number, Owned<TF_Status>(tf::NewStatus()).get());
  return new int64_t(number);
}

void Delete(void* number) { delete static_cast<int64_t*>(number); }

Owned<TF_Tensor> FirstInput(TF_OpKernelContext* context, TF_Status* status) {
  TF_Tensor* tensor = nullptr;
  tf::GetInput(context, 0, &tensor, status);
  return Owned<TF_Tensor>(tensor);
}

void Keep(void* state, TF_OpKernelContext* context) {
  const int64_t number = *static_cast<int64_t*>(state);
  if (!kept) return;
  if (tf::NumInputs(context)) {
    kept->outputs[number] = FirstInput(context, Owned<TF_Status>(tf::NewStatus()).get());
  } else {
    kept->exits.insert(number);
  }
}

void Await(void* state, TF_OpKernelContext* context) {
  const Owned<TF_Status> status(tf::NewStatus());
  const auto failure = FirstInput(context, status.get());
  const int64_t size = failure ? tf::TensorByteSize(failure.get()) / sizeof(int64_t) : 0;
  if (size < 3) return;
  const auto* items = static_cast<const int64_t*>(tf::TensorData(failure.get()));
  const int64_t *exits = items + 2, *text = exits + std::clamp<int64_t>(items[1], 0, size - 2);
  if (std::binary_search(exits, text, *static_cast<int64_t*>(state))) return;
  const std::string message(reinterpret_cast<const char*>(text), reinterpret_cast<const char*>(items + size));
  tf::SetStatus(status.get(), items[0], message.c_str());
  tf::OpKernelContext_Failure(context, status.get());
}

void Register(const char* name, const char* input, void (*compute)(void*, TF_OpKernelContext*), TF_Status* status) {
  void* op = tf::NewOpDefinitionBuilder(name);
  tf::OpDefinitionBuilderAddInput(op, input);
  for (const char* attr : {"T: list(type) >= 0 = []", "number: int"}) tf::OpDefinitionBuilderAddAttr(op, attr);
  tf::OpDefinitionBuilderSetIsStateful(op, true);
  tf::OpDefinitionBuilderSetShapeInferenceFunction(op, tf::ShapeInferenceContextSetUnknownShape);
  tf::RegisterOpDefinition(op, status);
  if (Ok(status)) tf::RegisterKernelBuilder(name, tf::NewKernelBuilder(name, "CPU", Create, compute, Delete), status);
}

}  // namespace

Tensors LateErrors::Salvage(const Definition& definition, const Inputs& inputs, TF_Status* status) {
  std::call_once(started_, [&] {
    if (!graph_.empty()) session_.emplace(graph_.insert(0, definition.graph), definition.inputs, 0);
  });
  if (!session_) return {};
  Kept found;
  const Owned<TF_Status> again(tf::NewStatus());
  Kept* outer = std::exchange(kept, &found);
  session_->RunOnThisThread(inputs, "tfbridge_everything", again.get());
  kept = outer;
  if (Ok(again.get())) return {};  // The error was not of the cluster's nodes.
  Tensors outputs;
  for (int type : definition.output_types) {
    auto& output = found.outputs[outputs.size()];
    if (output) found.exits.insert(~static_cast<int64_t>(outputs.size()));
    outputs.push_back(output ? std::move(output) : NewTensor(type, {0}));
  }
  outputs.push_back(Failure(status, found.exits));
  tf::SetStatus(status, TF_OK, "");
  return outputs;
}

const TF_Tensor* LateErrors::NoFailure() {
  static const TF_Tensor* nothing = NewTensor(kInt64, {0}).release();
  return nothing;
}

void RegisterLateErrorOps(TF_Status* status) {
  Register("TfbridgeKeep", "values: T", Keep, status);
  if (Ok(status)) Register("TfbridgeAwait", "failure: int64", Await, status);
}

}  // namespace tfbridge
