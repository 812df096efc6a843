// The state of one cluster kernel, and what it does on each call.
#pragma once

#include <mutex>
#include <string>

#include "fallback.h"
#include "gate.h"
#include "route.h"

namespace tfbridge {

// What Python sees of a call. Keep in step with bridge/native/library.py.
struct Call {
  struct Attempt {
    TF_Tensor* const* outputs;
    const char* error;
    int64_t outcome, nanoseconds;
    const Copy* copies;
    int64_t copy_count;
  };
  int64_t cluster, route, generation;
  TF_Buffer graph, spec;
  TF_Tensor* const* inputs;
  int64_t input_count, output_count;
  const char* changed;  // For each input, whether it was frozen and then changed.
  const Attempt* attempts;  // One for each engine, then TensorFlow's.
  int64_t attempt_count;
  char error[2048];  // Python's message, to raise instead of answering.
};

class Cluster {
 public:
  Cluster(int64_t id, std::string graph, std::string spec) : id(id), graph_(std::move(graph)), spec_(std::move(spec)) {}
  void Compute(TF_OpKernelContext* context);

  void Add(std::shared_ptr<Route> route, size_t limit);  // Drops the least recently used beyond `limit`.
  void Remove(int64_t route);
  std::shared_ptr<Route> RouteWith(int64_t route);
  const std::vector<int>& output_types() const { return output_types_; }

  const int64_t id;
  Counters counters;
  std::atomic<int64_t> misses_to_skip{0};  // Calls that no route fits go straight to TensorFlow while this lasts.

 private:
  using Routes = std::vector<std::shared_ptr<Route>>;

  Tensors Answer(const Tensors& inputs, TF_Status* status);
  std::shared_ptr<Route> Choose(const Tensors& inputs, TF_Status* status);
  std::shared_ptr<Route> Find(const Tensors& inputs, int64_t& generation);
  Tensors Try(Route& route, const Tensors& inputs, TF_Status* status);
  Result RunBackend(const Engine* engine, const Tensors& inputs);
  Result RunTensorFlow(const Tensors& inputs, TF_Status* status);
  Tensors Count(Result result, bool backend);
  int Tell(Event event, const Tensors& inputs, int64_t route, int64_t generation, const std::vector<Result*>& results,
           TF_Status* status);

  const std::string graph_, spec_;
  std::once_flag first_call_;
  std::vector<int> output_types_;
  std::unique_ptr<Fallback> fallback_;

  std::mutex mutex_;
  // The most specific first: more weights frozen, then older. Replaced whole, so that calls read it unlocked.
  std::shared_ptr<const Routes> routes_ = std::make_shared<Routes>();
  std::atomic<int64_t> clock_{0};
  int64_t generation_ = 0;  // How many routes have been added.
  std::string changed_;
};

}  // namespace tfbridge
