// Binds the two C APIs, and registers the Grappler plugin.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>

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

// A graph on offer. Grappler's item cannot be copied, so Python reaches it through `tfbridge_call_with_item`.
struct Offer {
  ~Offer() { std::free(const_cast<void*>(result.data)); }

  std::string bytes;
  TF_Buffer graph, result{};
  Optimization shown;
  std::mutex mutex;
  const void* item;  // Null once Grappler has stopped waiting.
};

void Optimize(void*, const TF_Buffer* graph, const void* item, TF_Buffer* result, TF_Status* status) {
  tf::SetStatus(status, TF_ABORTED, "Nothing to do.");
  if (!(enabled || admitted)) return;
  const auto offer = std::make_shared<Offer>();
  offer->bytes.assign(static_cast<const char*>(graph->data), graph->length);
  offer->graph = {offer->bytes.data(), graph->length, nullptr};
  offer->shown = {&offer->graph, offer.get(), &offer->result, pthread_self()};
  offer->item = item;
  if (EnterPython(Event::kOptimize, {offer, &offer->shown}).value_or(0)) {
    *result = std::exchange(offer->result, {});
    tf::SetStatus(status, TF_OK, "");
  }
  std::lock_guard lock(offer->mutex);
  offer->item = nullptr;
}

}  // namespace

// Calls a function of up to seven pointers or integers while the item lives. A null first one stands for the item.
// Returns false if it is gone.
TFBRIDGE_EXPORT int tfbridge_call_with_item(Offer* offer, void** result,
                                            void* (*function)(const void*, void*, void*, void*, void*, void*, void*),
                                            void* const* a) {
  std::lock_guard lock(offer->mutex);
  if (offer->item) *result = function(a[0] ? a[0] : offer->item, a[1], a[2], a[3], a[4], a[5], a[6]);
  return offer->item != nullptr;
}

// Returns the name of a function that this TensorFlow lacks, or null.
TFBRIDGE_EXPORT const char* tfbridge_bind(void* tensorflow) {
#define X(name, result, parameters)                                               \
  tf::name = reinterpret_cast<decltype(tf::name)>(dlsym(tensorflow, "TF_" #name)); \
  if (!tf::name) return "TF_" #name;
  TFBRIDGE_TF_FUNCTIONS(X)
#undef X
  return nullptr;
}

TFBRIDGE_EXPORT void tfbridge_bind_ort(void* const* ort_api) {
#define X(slot, name, result, parameters) ort::name = reinterpret_cast<decltype(ort::name)>(ort_api[slot]);
  TFBRIDGE_ORT_FUNCTIONS(X)
#undef X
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
