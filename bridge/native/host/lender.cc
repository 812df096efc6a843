#include "../core/lender.h"

#include <stdexcept>

#include "eager_op.h"

namespace tfbridge {
namespace {

void* Open(const char* description, size_t length) try {
  return tf::NewStatus && eager::NewOp ? new EagerOp(nullptr, {description, length}) : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

void Close(void* kernel) { delete static_cast<EagerOp*>(kernel); }

bool Run(void* kernel, const LentTensor* given, size_t input_count, size_t output_count,
         bool (*take)(void*, size_t, const LentTensor*), void* taker) try {
  Tensors views;
  Inputs inputs;
  for (const LentTensor* x = given; x < given + input_count; ++x) {
    // TensorFlow writes into no memory that it does not own.
    const auto keep = [](void*, size_t, void*) {};
    inputs.push_back(x->bytes ? tf::NewTensor(x->type, x->dims, x->rank, x->data, x->bytes, keep, nullptr)
                              : tf::AllocateTensor(x->type, x->dims, x->rank, 0));
    if (!views.emplace_back(inputs.back())) return false;
  }
  const Owned<TF_Status> status(tf::NewStatus());
  const Tensors outputs = static_cast<const EagerOp*>(kernel)->Run(inputs, output_count, status.get());
  for (size_t index = 0; Ok(status.get()) && index < output_count; ++index) {
    const TF_Tensor* y = outputs[index].get();
    const auto dims = Dims(y);
    const LentTensor output{tf::TensorType(y), dims.data(), dims.size(), tf::TensorData(y), tf::TensorByteSize(y)};
    if (!take(taker, index, &output)) return false;
  }
  return Ok(status.get());
} catch (const std::exception&) {
  return false;
}

}  // namespace

TFBRIDGE_EXPORT const Lender* tfbridge_lender() {
  static const Lender lender{Open, Close, Run};
  return &lender;
}

}  // namespace tfbridge
