// What Python may do to clusters: make and keep them, give them routes, choose their engines and read their counters.
#include <algorithm>

#include "../engines/device_engine.h"
#include "registry.h"
#include "../engines/values.h"

namespace tfbridge {
namespace {

void Apply(const RouteState& state, Route& route) {
  route.chosen = state.chosen;
  route.on_trial = state.on_trial;
  route.review_at = state.review_at;
  route.shortest_usual = state.shortest_usual;
  route.longest_usual = state.longest_usual;
  route.unusual_calls_allowed = state.unusual_calls_allowed;
  for (size_t index = 0; index < route.engines.size(); ++index) {
    if (state.dropped_engines >> index & 1) std::atomic_store(&route.engines[index], {});
  }
}

std::shared_ptr<Route> RouteOf(int64_t id, int64_t route) {
  const auto cluster = registry.Alive(id);
  return cluster ? cluster->RouteWith(route) : nullptr;
}

}  // namespace

// Returns the number of a cluster that has one more user. The runs of a `standalone` one are not in `stats()`.
TFBRIDGE_EXPORT int64_t tfbridge_open_cluster(const char* graph, size_t graph_length, const char* spec, size_t inputs,
                                              const int* output_types, size_t outputs, int standalone) {
  const auto cluster = registry.Open({{graph, graph_length}, spec, inputs, {output_types, output_types + outputs}});
  if (standalone) cluster->counters.in_totals = false;
  return cluster->id;
}

TFBRIDGE_EXPORT int64_t tfbridge_add_users(int64_t id, int64_t count) { return registry.AddUsers(id, count); }

// Takes the sessions over, even if the cluster is gone.
TFBRIDGE_EXPORT void tfbridge_add_route(int64_t id, const RouteSpec* spec, const RouteState* state, int64_t limit) {
  const auto cluster = registry.Alive(id);
  auto route = std::make_shared<Route>();
  const auto types = cluster ? cluster->definition.output_types : std::vector<int>();
  for (const EngineSpec* engine = spec->engines; engine < spec->engines + spec->engine_count; ++engine) {
    route->engines.push_back(engine->memory ? std::make_shared<DeviceEngine>(*engine, types)
                                            : std::make_shared<Engine>(*engine, types));
  }
  if (!cluster) return;
  route->id = spec->id;
  route->trial_bytes = spec->trial_bytes;
  route->program.assign(spec->program, spec->program + spec->steps);
  for (int64_t at = 0; at < spec->weight_count; ++at) route->weights.emplace_back(spec->weights[at]);
  Apply(*state, *route);
  cluster->Add(std::move(route), limit);
}

TFBRIDGE_EXPORT void tfbridge_remove_route(int64_t id, int64_t route) {
  if (const auto cluster = registry.Alive(id)) cluster->Remove(route);
}

TFBRIDGE_EXPORT void tfbridge_update_route(int64_t id, int64_t route, const RouteState* state) {
  if (const auto found = RouteOf(id, route)) Apply(*state, *found);
}

// A number that is higher for a later use, or 0 if the route is gone.
TFBRIDGE_EXPORT int64_t tfbridge_last_used(int64_t id, int64_t route) {
  const auto found = RouteOf(id, route);
  return found ? found->last_used.load() : 0;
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

// Returns the number of a cluster that is gone, once, with its final counters; or 0.
TFBRIDGE_EXPORT int64_t tfbridge_next_dead_cluster(int64_t* out) {
  std::lock_guard lock(registry.mutex);
  if (registry.dead.empty()) return 0;
  const auto last = registry.dead.back();
  registry.dead.pop_back();
  std::copy(last.begin() + 1, last.end(), out);
  return last[0];
}

// Returns the number of an engine whose session is gone, once; or 0.
TFBRIDGE_EXPORT int64_t tfbridge_next_released_engine() {
  std::lock_guard lock(registry.mutex);
  if (registry.released_engines.empty()) return 0;
  const int64_t last = registry.released_engines.back();
  registry.released_engines.pop_back();
  return last;
}

// Another reference to the tensor's buffer, or to a copy of it. Null if there is no memory for that.
TFBRIDGE_EXPORT TF_Tensor* tfbridge_hold(const TF_Tensor* tensor, int copy) {
  try {
    return (copy ? Duplicate(tensor) : Hold(tensor)).release();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace tfbridge
