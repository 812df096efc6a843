// Registers the cluster op and its kernel.
#include <pthread.h>
#include <unistd.h>

#include "registry.h"

namespace tfbridge {
namespace {

constexpr char kOp[] = "TfbridgeCluster";

std::string Attribute(TF_OpKernelConstruction* construction, const char* name) {
  Owned<TF_Status> status(tf::NewStatus());
  int items = 0, length = 0;
  tf::OpKernelConstruction_GetAttrSize(construction, name, &items, &length, status.get());
  std::string text(length, '\0');
  tf::OpKernelConstruction_GetAttrString(construction, name, text.data(), text.size(), status.get());
  return text;
}

struct Kernel {
  std::shared_ptr<Cluster> cluster;
  pid_t process = getpid();
};

void* Create(TF_OpKernelConstruction* construction) {
  std::lock_guard lock(registry.mutex);
  auto cluster = std::make_shared<Cluster>(registry.next_id++, Attribute(construction, "subgraph"),
                                           Attribute(construction, "spec"));
  registry.alive[cluster->id] = cluster;
  return new Kernel{std::move(cluster)};
}

void Compute(void* kernel, TF_OpKernelContext* context) { static_cast<Kernel*>(kernel)->cluster->Compute(context); }

void Delete(void* kernel) {
  if (static_cast<Kernel*>(kernel)->process != getpid()) return;  // A forked child would wait for its threads.
  const std::unique_ptr<Kernel> owner(static_cast<Kernel*>(kernel));
  std::lock_guard lock(registry.mutex);
  registry.alive.erase(owner->cluster->id);
  registry.dead.push_back({owner->cluster->id});
  owner->cluster->counters.Read(&registry.dead.back()[1]);
}

}  // namespace

TFBRIDGE_EXPORT void tfbridge_register_kernel(TF_Status* status) {
  const auto unlock = [] { registry.mutex.unlock(); };
  pthread_atfork([] { registry.mutex.lock(); }, unlock, unlock);  // Or a child could find it locked for good.
  void* op = tf::NewOpDefinitionBuilder(kOp);
  tf::OpDefinitionBuilderAddInput(op, "inputs: Tin");
  tf::OpDefinitionBuilderAddOutput(op, "outputs: Tout");
  for (const char* attr : {"Tin: list(type) >= 0", "Tout: list(type)", "subgraph: string", "spec: string"}) {
    tf::OpDefinitionBuilderAddAttr(op, attr);
  }
  tf::OpDefinitionBuilderSetShapeInferenceFunction(op, tf::ShapeInferenceContextSetUnknownShape);
  tf::RegisterOpDefinition(op, status);
  if (tf::GetCode(status) != TF_OK) return;
  tf::RegisterKernelBuilder(kOp, tf::NewKernelBuilder(kOp, "CPU", Create, Compute, Delete), status);
}

}  // namespace tfbridge
