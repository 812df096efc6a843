// Registers the cluster op and its kernel, and lets Python steer the kernels that are alive.
#include <unordered_map>

#include "cluster.h"
#include "device_engine.h"

namespace tfbridge {
namespace {

constexpr char kOp[] = "TfbridgeCluster";

// Python knows a kernel by number only: TensorFlow may delete it at any time, even with the GIL held.
struct Registry {
  std::mutex mutex;
  int64_t next_id = 1;
  std::unordered_map<int64_t, std::weak_ptr<Cluster>> alive;
  std::vector<std::array<int64_t, kCounters + 1>> dead;  // Number, then final counters.
};
Registry& registry = *new Registry;

std::shared_ptr<Cluster> Alive(int64_t id) {
  std::lock_guard lock(registry.mutex);
  const auto at = registry.alive.find(id);
  return at == registry.alive.end() ? nullptr : at->second.lock();
}

void Read(const Counters& counters, int64_t* out) {
  for (const auto& value : counters.values) *out++ = value;
}

std::string Attribute(TF_OpKernelConstruction* construction, const char* name) {
  Owned<TF_Status> status(tf::NewStatus());
  int items = 0, length = 0;
  tf::OpKernelConstruction_GetAttrSize(construction, name, &items, &length, status.get());
  std::string text(length, '\0');
  tf::OpKernelConstruction_GetAttrString(construction, name, text.data(), text.size(), status.get());
  return text;
}

using Kernel = std::shared_ptr<Cluster>;

void* Create(TF_OpKernelConstruction* construction) {
  std::lock_guard lock(registry.mutex);
  auto cluster = std::make_shared<Cluster>(registry.next_id++, Attribute(construction, "subgraph"), Attribute(construction, "spec"));
  registry.alive[cluster->id] = cluster;
  return new Kernel(std::move(cluster));
}

void Compute(void* kernel, TF_OpKernelContext* context) { (*static_cast<Kernel*>(kernel))->Compute(context); }

void Delete(void* kernel) {
  const std::unique_ptr<Kernel> owner(static_cast<Kernel*>(kernel));
  std::lock_guard lock(registry.mutex);
  registry.alive.erase((*owner)->id);
  registry.dead.push_back({(*owner)->id});
  Read((*owner)->counters, &registry.dead.back()[1]);
}

}  // namespace

TFBRIDGE_EXPORT void tfbridge_register_kernel(TF_Status* status) {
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

// Keep in step with bridge/native/library.py.
struct WeightSpec {
  int64_t input;
  const TF_Tensor* tensor;
  int64_t by_bytes;
};

struct RouteSpec {
  int64_t id;
  const Step* program;
  int64_t steps;
  const WeightSpec* weights;
  int64_t weight_count;
  const EngineSpec* engines;
  int64_t engine_count;
};

struct Steering {
  int64_t chosen, on_trial, calls_to_review, dropped_engines;  // The last is a bit mask.
};

static void Steer(Route& route, const Steering& steering) {
  route.chosen = steering.chosen;
  route.on_trial = steering.on_trial;
  route.calls_to_review = steering.calls_to_review;
  for (size_t index = 0; index < route.engines.size(); ++index) {
    if (steering.dropped_engines >> index & 1) std::atomic_store(&route.engines[index], {});
  }
}

// Takes the sessions over, even if the kernel is gone.
TFBRIDGE_EXPORT void tfbridge_add_route(int64_t id, const RouteSpec* spec, const Steering* steering, int64_t limit) {
  const auto cluster = Alive(id);
  auto route = std::make_shared<Route>();
  const auto types = cluster ? cluster->output_types() : std::vector<int>();
  for (const EngineSpec* engine = spec->engines; engine < spec->engines + spec->engine_count; ++engine) {
    route->engines.push_back(engine->memory ? std::make_shared<DeviceEngine>(*engine, types) : std::make_shared<Engine>(*engine, types));
  }
  if (!cluster) return;
  route->id = spec->id;
  route->program.assign(spec->program, spec->program + spec->steps);
  for (const WeightSpec* weight = spec->weights; weight < spec->weights + spec->weight_count; ++weight) {
    route->weights.emplace_back(weight->input, weight->tensor, weight->by_bytes);
  }
  Steer(*route, *steering);
  cluster->Add(std::move(route), limit);
}

TFBRIDGE_EXPORT void tfbridge_remove_route(int64_t id, int64_t route) {
  if (const auto cluster = Alive(id)) cluster->Remove(route);
}

// Returns whether the route still exists. Null steering only asks.
TFBRIDGE_EXPORT int tfbridge_steer(int64_t id, int64_t route_id, const Steering* steering) {
  const auto cluster = Alive(id);
  const auto route = cluster ? cluster->RouteWith(route_id) : nullptr;
  if (route && steering) Steer(*route, *steering);
  return route != nullptr;
}

TFBRIDGE_EXPORT void tfbridge_skip_misses(int64_t id, int64_t calls) {
  if (const auto cluster = Alive(id)) cluster->misses_to_skip = calls;
}

// Cluster 0 is the whole process. Returns whether the cluster is alive.
TFBRIDGE_EXPORT int tfbridge_counters(int64_t id, int64_t* out) {
  const auto cluster = Alive(id);
  if (cluster || id == 0) Read(cluster ? cluster->counters : Counters::Process(), out);
  return cluster != nullptr;
}

// Returns the number of a deleted kernel, once, with its final counters; or 0.
TFBRIDGE_EXPORT int64_t tfbridge_reap(int64_t* out) {
  std::lock_guard lock(registry.mutex);
  if (registry.dead.empty()) return 0;
  const auto last = registry.dead.back();
  registry.dead.pop_back();
  std::copy(last.begin() + 1, last.end(), out);
  return last[0];
}

TFBRIDGE_EXPORT TF_Tensor* tfbridge_hold(const TF_Tensor* tensor) { return Hold(tensor).release(); }

}  // namespace tfbridge
