// The op that holds the state of a random op. See passes/prepare/random_draws.py.
#include "reserve.h"

#include <cstring>
#include <mutex>
#include <random>

#include "../engines/values.h"

namespace tfbridge {
namespace {

constexpr char kOp[] = "TfbridgeReserve";
constexpr int kUint64 = 23;
constexpr uint64_t kBlocksPerNumber = 256;

struct Sequence {
  int64_t seed = 0, seed2 = 0;
  std::mutex mutex;
  uint64_t used = 0;
  std::mt19937_64 unseeded;
};

void* Create(TF_OpKernelConstruction* construction) {
  const Owned<TF_Status> status(tf::NewStatus());
  auto* sequence = new Sequence;
  tf::OpKernelConstruction_GetAttrInt64(construction, "seed", &sequence->seed, status.get());
  tf::OpKernelConstruction_GetAttrInt64(construction, "seed2", &sequence->seed2, status.get());
  std::random_device entropy;
  std::seed_seq start{entropy(), entropy(), entropy(), entropy()};
  sequence->unseeded.seed(start);
  return sequence;
}

void Delete(void* sequence) { delete static_cast<Sequence*>(sequence); }

void Compute(void* state, TF_OpKernelContext* context) {
  auto& sequence = *static_cast<Sequence*>(state);
  const Owned<TF_Status> status(tf::NewStatus());
  TF_Tensor* input = nullptr;
  tf::GetInput(context, 0, &input, status.get());
  const Owned<TF_Tensor> given(input);
  uint64_t count = 0;
  if (given && tf::TensorByteSize(input) == sizeof count) std::memcpy(&count, tf::TensorData(input), sizeof count);
  uint64_t key = sequence.seed, counter[] = {0, static_cast<uint64_t>(sequence.seed2)};
  if (const std::lock_guard lock(sequence.mutex); sequence.seed || sequence.seed2) {
    counter[0] = sequence.used;
    sequence.used += count * kBlocksPerNumber;
  } else {
    key = sequence.unseeded();
    counter[1] = sequence.unseeded();
  }
  for (int at = 0; at < 2 && Ok(status.get()); ++at) {
    const auto output = NewTensor(kUint64, {at + 1});
    std::memcpy(tf::TensorData(output.get()), at ? counter : &key, tf::TensorByteSize(output.get()));
    tf::SetOutput(context, at, output.get(), status.get());
  }
  if (!Ok(status.get())) tf::OpKernelContext_Failure(context, status.get());
}

}  // namespace

void RegisterReserveOp(TF_Status* status) {
  void* op = tf::NewOpDefinitionBuilder(kOp);
  tf::OpDefinitionBuilderAddInput(op, "count: int64");
  for (const char* output : {"key: uint64", "counter: uint64"}) tf::OpDefinitionBuilderAddOutput(op, output);
  for (const char* attr : {"seed: int", "seed2: int", "loops: int = 0"}) tf::OpDefinitionBuilderAddAttr(op, attr);
  tf::OpDefinitionBuilderSetIsStateful(op, true);
  tf::OpDefinitionBuilderSetShapeInferenceFunction(op, tf::ShapeInferenceContextSetUnknownShape);
  tf::RegisterOpDefinition(op, status);
  if (Ok(status)) tf::RegisterKernelBuilder(kOp, tf::NewKernelBuilder(kOp, "CPU", Create, Compute, Delete), status);
}

}  // namespace tfbridge
