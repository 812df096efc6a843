// The state of one cluster, and what it does on each call. Kernels and direct calls share it.
#pragma once

#include <mutex>
#include <string>

#include "../engines/fallback.h"
#include "../core/gate.h"
#include "route.h"

namespace tfbridge {

// What a cluster is made from. Kernels with the same `spec` share one cluster.
struct Definition {
  std::string graph, spec;
  size_t inputs;
  std::vector<int> output_types;
};

struct Answer {
  Tensors outputs;               // Empty if the mode allowed no answer, or the status holds an error.
  std::shared_ptr<Route> route;  // The one that fitted the call.
};

class Cluster : public std::enable_shared_from_this<Cluster> {
 public:
  Cluster(int64_t id, Definition definition);
  Answer Run(const Inputs& inputs, Mode mode, TF_Status* status);

  void Add(std::shared_ptr<Route> route, size_t limit);  // Drops the least recently used beyond `limit`.
  void Remove(int64_t route);
  std::shared_ptr<Route> RouteWith(int64_t route);

  const int64_t id;
  const Definition definition;
  Counters counters;
  std::atomic<int64_t> misses_to_skip{0};  // Calls that no route fits go straight to TensorFlow while this lasts.

 private:
  using Routes = std::vector<std::shared_ptr<Route>>;

  Tensors RunRoute(Route* route, const Inputs& inputs, Mode mode, TF_Status* status);
  std::shared_ptr<Route> Choose(const Inputs& inputs, TF_Status* status);
  std::shared_ptr<Route> Find(const Inputs& inputs, int64_t& generation);
  bool Review(Route& route, const Inputs& inputs, int64_t generation, TF_Status* status);
  Tensors Try(Route& route, const Inputs& inputs, TF_Status* status);
  void NoteGuard(Route& route, Result& backend, bool on_trial, const Inputs& inputs, TF_Status* status);
  Result RunBackend(const Engine* engine, const Inputs& inputs, int64_t time_limit = 0);
  Result RunTensorFlow(const Inputs& inputs, TF_Status* status);
  Tensors Count(Result result, bool backend);
  int Tell(Event event, const Inputs& inputs, const Route* route, int64_t generation,
           const std::vector<Result*>& results, TF_Status* status);

  Fallback fallback_;
  std::atomic<int64_t> result_bytes_{0}, tensorflow_nanoseconds_{0};  // Of TensorFlow's latest answer.

  // No route may be destroyed under this: releasing a session is slow, and may wait for a device.
  std::mutex mutex_;
  // The most specific first: more weights frozen, then older. Replaced whole, so that calls read it unlocked.
  std::shared_ptr<const Routes> routes_ = std::make_shared<Routes>();
  int64_t generation_ = 0;  // How many routes have been added.
  std::string changed_;
};

}  // namespace tfbridge
