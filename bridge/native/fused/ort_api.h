// The part of ONNX Runtime's C API that our own ops call. It is bound at run time, so one binary serves all versions.
#pragma once

#include <cstddef>
#include <cstdint>

struct OrtStatus;
struct OrtValue;
struct OrtKernelInfo;
struct OrtKernelContext;

// Slot in the append-only OrtApi table, name, result, parameters.
#define TFBRIDGE_OP_FUNCTIONS(X)                                                                                \
  X(0, CreateStatus, OrtStatus*, (int, const char*))                                                            \
  X(2, GetErrorMessage, const char*, (const OrtStatus*))                                                        \
  X(26, CreateCustomOpDomain, OrtStatus*, (const char*, void**))                                                \
  X(27, CustomOpDomain_Add, OrtStatus*, (void*, const void*))                                                   \
  X(51, GetTensorMutableData, OrtStatus*, (const OrtValue*, void**))                                            \
  X(90, KernelContext_GetInput, OrtStatus*, (const OrtKernelContext*, size_t, const OrtValue**))                \
  X(91, KernelContext_GetOutput, OrtStatus*, (OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**))   \
  X(93, ReleaseStatus, void, (OrtStatus*))                                                                      \
  X(163, KernelInfoGetAttributeArray_int64, OrtStatus*, (const OrtKernelInfo*, const char*, int64_t*, size_t*)) \
  X(274, KernelContext_ParallelFor, OrtStatus*,                                                                 \
    (const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*))                                  \
  X(318, GetTensorSizeInBytes, OrtStatus*, (const OrtValue*, size_t*))

namespace fused::ort {
#define X(slot, name, result, parameters) inline result(*name) parameters;
TFBRIDGE_OP_FUNCTIONS(X)
#undef X
}  // namespace fused::ort
