// The ONNX domain of our own ops.
#include "ort_api.h"

// Returns an OrtCustomOpDomain that is never released, or null.
extern "C" __attribute__((visibility("default"))) void* tfbridge_op_domain(void* const* api) {
  using namespace fused;
#define X(slot, name, result, parameters) ort::name = reinterpret_cast<decltype(ort::name)>(api[slot]);
  TFBRIDGE_OP_FUNCTIONS(X)
#undef X
  void* domain = nullptr;
  ort::ReleaseStatus(ort::CreateCustomOpDomain("tfbridge", &domain));
  return domain;
}
