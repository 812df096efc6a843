// The ops DirectMaxPool and DirectMaxPoolGradient. A window's gradient goes to its first maximum.
#include "instructions.h"

namespace fused {
namespace {

template <bool kGradient>
struct MaxPool : WindowKernel {
  using WindowKernel::WindowKernel;

  void Compute(const Call& call) const override {
    const Window w = Resolve(call);
    Require(w.depthwise, "pooling keeps its channels apart");
    for (const Axis& axis : {w.down, w.across}) {
      Require(axis.before < axis.kernel && (axis.count - 1) * axis.stride - axis.before < axis.size,
              "a window lies outside the image");
    }
    const float* image = Input(call, 0, w.image_shape());
    const float* gradient = kGradient ? Input(call, 1, w.result_shape()) : nullptr;
    float* result = Output(call, kGradient ? w.image_shape() : w.result_shape());
    const int64_t large = w.down.size * w.across.size * w.channels, small = w.down.count * w.across.count * w.channels;
    const int64_t images = CeilDiv(1 << 15, large);  // For each task.
    call.InParallel(CeilDiv(w.batch, images), [&](int64_t task) {
      for (int64_t n = task * images; n < std::min(w.batch, (task + 1) * images); ++n) {
        ChosenInstructions().pool_maxima({w, image + n * large, kGradient ? gradient + n * small : nullptr,
                                          result + n * (kGradient ? large : small)});
      }
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> NewMaxPool(const OrtKernelInfo* info) { return std::make_unique<MaxPool<false>>(info); }
std::unique_ptr<Kernel> NewMaxPoolGradient(const OrtKernelInfo* info) { return std::make_unique<MaxPool<true>>(info); }

}  // namespace fused
