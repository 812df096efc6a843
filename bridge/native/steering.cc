// What Python may do to the kernels that are alive: give them routes, choose their engines and read their counters.
#include "device_engine.h"
#include "registry.h"

namespace tfbridge {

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
  const auto cluster = registry.Alive(id);
  auto route = std::make_shared<Route>();
  const auto types = cluster ? cluster->output_types() : std::vector<int>();
  for (const EngineSpec* engine = spec->engines; engine < spec->engines + spec->engine_count; ++engine) {
    route->engines.push_back(engine->memory ? std::make_shared<DeviceEngine>(*engine, types)
                                            : std::make_shared<Engine>(*engine, types));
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
  if (const auto cluster = registry.Alive(id)) cluster->Remove(route);
}

// Returns whether the route still exists. Null steering only asks.
TFBRIDGE_EXPORT int tfbridge_steer(int64_t id, int64_t route_id, const Steering* steering) {
  const auto cluster = registry.Alive(id);
  const auto route = cluster ? cluster->RouteWith(route_id) : nullptr;
  if (route && steering) Steer(*route, *steering);
  return route != nullptr;
}

TFBRIDGE_EXPORT void tfbridge_skip_misses(int64_t id, int64_t calls) {
  if (const auto cluster = registry.Alive(id)) cluster->misses_to_skip = calls;
}

// Cluster 0 is the whole process. Returns whether the cluster is alive.
TFBRIDGE_EXPORT int tfbridge_counters(int64_t id, int64_t* out) {
  const auto cluster = registry.Alive(id);
  if (cluster || id == 0) (cluster ? cluster->counters : Counters::Process()).Read(out);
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
