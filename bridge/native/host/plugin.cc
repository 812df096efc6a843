// Binds the two C APIs, and registers the Grappler plugin.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <cstring>

#include "../core/api.h"
#include "../core/gate.h"

namespace tfbridge {
namespace {

struct TP_Optimizer {
  size_t struct_size;
  void* ext;
  void* (*create)();
  void (*optimize)(void*, const TF_Buffer*, const void*, TF_Buffer*, TF_Status*);
  void (*destroy)(void*);
};

struct TP_OptimizerRegistrationParams {
  size_t struct_size;
  void* ext;
  int32_t major, minor, patch;
  const char* device_type;
  void* optimizer_configs;  // Left as they are: TensorFlow's own optimizers stay on.
  TP_Optimizer* optimizer;
};

void Optimize(void*, const TF_Buffer* graph, const void* item, TF_Buffer* result, TF_Status* status) {
  Optimization optimization{graph, item, result, pthread_self()};
  if (!EnterPython(Event::kOptimize, &optimization)) tf::SetStatus(status, TF_ABORTED, "Nothing to do.");
}

}  // namespace

// Returns the name of a function that this TensorFlow lacks, or null.
TFBRIDGE_EXPORT const char* tfbridge_bind(void* tensorflow, void* const* ort_api) {
#define X(name, result, parameters)                                               \
  tf::name = reinterpret_cast<decltype(tf::name)>(dlsym(tensorflow, "TF_" #name)); \
  if (!tf::name) return "TF_" #name;
  TFBRIDGE_TF_FUNCTIONS(X)
#undef X
#define X(slot, name, result, parameters) ort::name = reinterpret_cast<decltype(ort::name)>(ort_api[slot]);
  TFBRIDGE_ORT_FUNCTIONS(X)
#undef X
  return nullptr;
}

TFBRIDGE_EXPORT int tfbridge_fill_buffer(TF_Buffer* buffer, const char* bytes, size_t length) {
  void* copy = std::malloc(length);
  if (copy) *buffer = {std::memcpy(copy, bytes, length), length, [](void* data, size_t) { std::free(data); }};
  return copy != nullptr;
}

TFBRIDGE_EXPORT void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status*) {
  params->device_type = "CPU";
  params->optimizer->optimize = Optimize;
}

}  // namespace tfbridge
