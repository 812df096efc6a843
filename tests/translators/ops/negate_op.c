/* An op library for test_user_ops.py: `ScaledNegate(x, scale)` is -scale * x. It declares the C API that it uses. */
#include <stdint.h>
#include <stdlib.h>

void *TF_NewStatus(void), *TF_NewOpDefinitionBuilder(const char*), *TF_TensorData(void*);
void TF_OpDefinitionBuilderAddInput(void*, const char*), TF_OpDefinitionBuilderAddOutput(void*, const char*);
void TF_OpDefinitionBuilderAddAttr(void*, const char*), TF_RegisterOpDefinition(void*, void*);
void TF_OpDefinitionBuilderSetShapeInferenceFunction(void*, void (*)(void*, void*));
void TF_ShapeInferenceContextSetUnknownShape(void*, void*);
void* TF_NewKernelBuilder(const char*, const char*, void* (*)(void*), void (*)(void*, void*), void (*)(void*));
void TF_RegisterKernelBuilder(const char*, void*, void*), TF_GetInput(void*, int, void**, void*);
void TF_OpKernelConstruction_GetAttrFloat(void*, const char*, float*, void*);
void* TF_AllocateOutput(void*, int, int, const int64_t*, int, size_t, void*);
void TF_DeleteTensor(void*), TF_DeleteStatus(void*);
int TF_NumDims(void*);
int64_t TF_Dim(void*, int), TF_TensorElementCount(void*);

static void* create(void* construction) {
  float* scale = malloc(sizeof *scale);
  void* status = TF_NewStatus();
  TF_OpKernelConstruction_GetAttrFloat(construction, "scale", scale, status);
  TF_DeleteStatus(status);
  return scale;
}

static void compute(void* scale, void* context) {
  void *status = TF_NewStatus(), *x;
  TF_GetInput(context, 0, &x, status);
  int64_t dims[8], count = TF_TensorElementCount(x);
  for (int axis = 0; axis < TF_NumDims(x); ++axis) dims[axis] = TF_Dim(x, axis);
  void* y = TF_AllocateOutput(context, 0, /* float */ 1, dims, TF_NumDims(x), count * sizeof(float), status);
  for (int64_t i = 0; i < count; ++i) ((float*)TF_TensorData(y))[i] = -*(float*)scale * ((float*)TF_TensorData(x))[i];
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void load(void) {
  void *status = TF_NewStatus(), *op = TF_NewOpDefinitionBuilder("ScaledNegate");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "scale: float = 1.0");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("ScaledNegate", TF_NewKernelBuilder("ScaledNegate", "CPU", create, compute, free), status);
  TF_DeleteStatus(status);
}
