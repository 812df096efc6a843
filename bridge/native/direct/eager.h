// The parts of Python's stable C API, and of TensorFlow's eager one, that a direct call needs. Bound at run time.
#pragma once

#include "../core/api.h"

struct PyObject;
struct TFE_Context;
struct TFE_Op;
struct TFE_TensorHandle;

struct Py_buffer {
  void* data;
  PyObject* owner;
  ptrdiff_t bytes, item_bytes;
  int read_only, rank;
  char* format;
  ptrdiff_t *shape, *strides, *suboffsets;
  void* internal;
};

// Our name, the symbol, result, parameters.
#define TFBRIDGE_PYTHON_FUNCTIONS(X)                                                  \
  X(ListSize, "PyList_Size", ptrdiff_t, (PyObject*))                                  \
  X(ListItem, "PyList_GetItem", PyObject*, (PyObject*, ptrdiff_t))                    \
  X(NewList, "PyList_New", PyObject*, (ptrdiff_t))                                    \
  X(SetListItem, "PyList_SetItem", int, (PyObject*, ptrdiff_t, PyObject*))            \
  X(Build, "Py_BuildValue", PyObject*, (const char*, ...))                            \
  X(Release, "Py_DecRef", void, (PyObject*))                                          \
  X(ClearError, "PyErr_Clear", void, ())                                              \
  X(GetBuffer, "PyObject_GetBuffer", int, (PyObject*, Py_buffer*, int))               \
  X(CopyBuffer, "PyBuffer_ToContiguous", int, (void*, Py_buffer*, ptrdiff_t, char))   \
  X(ReleaseBuffer, "PyBuffer_Release", void, (Py_buffer*))                            \
  X(ReleaseGil, "PyEval_SaveThread", void*, ())                                       \
  X(TakeGil, "PyEval_RestoreThread", void, (void*))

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
  X(DeleteExecutor, "TFE_DeleteExecutor", void, (void*))

// These are private to TensorFlow, so bridge/private finds them. They are bound in this order.
#define TFBRIDGE_PRIVATE_FUNCTIONS(X)              \
  X(IsTensor, , bool, (const PyObject*))           \
  X(HandleOf, , TFE_TensorHandle*, (const PyObject*)) \
  X(TensorFrom, , PyObject*, (TFE_TensorHandle*, bool))

namespace tfbridge {

#define X(name, symbol, result, parameters) inline result(*name) parameters;
namespace py {
TFBRIDGE_PYTHON_FUNCTIONS(X)
}
namespace eager {
TFBRIDGE_EAGER_FUNCTIONS(X)
TFBRIDGE_PRIVATE_FUNCTIONS(X)
}
#undef X

}  // namespace tfbridge
