// The parts of TensorFlow's eager C API that direct calls and borrowed kernels need. Bound at run time.
#pragma once

#include "../core/python.h"

struct TFE_Context;
struct TFE_Op;
struct TFE_TensorHandle;

// Our name, the symbol, result, parameters.
#define TFBRIDGE_EAGER_FUNCTIONS(X)                                                                           \
  X(Resolve, "TFE_TensorHandleResolve", TF_Tensor*, (TFE_TensorHandle*, TF_Status*))                          \
  X(DeviceType, "TFE_TensorHandleDeviceType", const char*, (TFE_TensorHandle*, TF_Status*))                   \
  X(NewHandle, "TFE_NewTensorHandleFromTensor", TFE_TensorHandle*, (TFE_Context*, TF_Tensor*, TF_Status*))    \
  X(DeleteHandle, "TFE_DeleteTensorHandle", void, (TFE_TensorHandle*))                                        \
  X(NewOp, "TFE_NewOp", TFE_Op*, (TFE_Context*, const char*, TF_Status*))                                     \
  X(DeleteOp, "TFE_DeleteOp", void, (TFE_Op*))                                                                \
  X(AddInput, "TFE_OpAddInput", void, (TFE_Op*, TFE_TensorHandle*, TF_Status*))                               \
  X(SetType, "TFE_OpSetAttrType", void, (TFE_Op*, const char*, int))                                          \
  X(Execute, "TFE_Execute", void, (TFE_Op*, TFE_TensorHandle**, int*, TF_Status*))                            \
  X(ThisExecutor, "TFE_ContextGetExecutorForThread", void*, (TFE_Context*))                                   \
  X(IsAsync, "TFE_ExecutorIsAsync", bool, (void*))                                                            \
  X(DeleteExecutor, "TFE_DeleteExecutor", void, (void*))                                                      \
  X(SetDevice, "TFE_OpSetDevice", void, (TFE_Op*, const char*, TF_Status*))                                   \
  X(SetAttribute, "TFE_OpSetAttrValueProto", void, (TFE_Op*, const char*, const void*, size_t, TF_Status*))   \
  X(AttributesOf, "TFE_OpGetAttrs", const void*, (const TFE_Op*))                                             \
  X(AddAttributes, "TFE_OpAddAttrs", void, (TFE_Op*, const void*))                                            \
  X(NewOptions, "TFE_NewContextOptions", void*, ())                                                           \
  X(DeleteOptions, "TFE_DeleteContextOptions", void, (void*))                                                 \
  X(SetConfig, "TFE_ContextOptionsSetConfig", void, (void*, const void*, size_t, TF_Status*))                 \
  X(NewContext, "TFE_NewContext", TFE_Context*, (const void*, TF_Status*))

// These are private to TensorFlow, so bridge/private finds them. They are bound in this order.
#define TFBRIDGE_PRIVATE_FUNCTIONS(X)              \
  X(IsTensor, , bool, (const PyObject*))           \
  X(HandleOf, , TFE_TensorHandle*, (const PyObject*)) \
  X(TensorFrom, , PyObject*, (TFE_TensorHandle*, bool))

namespace tfbridge {

#define X(name, symbol, result, parameters) inline result(*name) parameters;
namespace eager {
TFBRIDGE_EAGER_FUNCTIONS(X)
TFBRIDGE_PRIVATE_FUNCTIONS(X)
}
#undef X

}  // namespace tfbridge
