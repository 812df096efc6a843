#include "cluster.h"

#include <algorithm>
#include <chrono>

namespace tfbridge {
namespace {

template <typename Function>
Result Timed(Function run) {
  const auto start = std::chrono::steady_clock::now();
  Result result = run();
  result.nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return result;
}

bool Ok(const TF_Status* status) { return tf::GetCode(status) == TF_OK; }

}  // namespace

void Cluster::Compute(TF_OpKernelContext* context) {
  Owned<TF_Status> status(tf::NewStatus());
  Tensors inputs(tf::NumInputs(context));
  std::call_once(first_call_, [&] {
    for (int i = 0; i < tf::NumOutputs(context); ++i) output_types_.push_back(tf::ExpectedOutputDataType(context, i));
    fallback_ = std::make_unique<Fallback>(graph_, inputs.size(), output_types_.size());
    changed_.resize(inputs.size());
  });
  for (size_t i = 0; i < inputs.size() && Ok(status.get()); ++i) {
    tf::GetInput(context, i, reinterpret_cast<TF_Tensor**>(&inputs[i]), status.get());
  }
  const Tensors outputs = Ok(status.get()) ? Answer(inputs, status.get()) : Tensors();
  for (size_t i = 0; i < outputs.size() && Ok(status.get()); ++i) {
    tf::SetOutput(context, i, outputs[i].get(), status.get());
  }
  if (!Ok(status.get())) tf::OpKernelContext_Failure(context, status.get());
}

Tensors Cluster::Answer(const Tensors& inputs, TF_Status* status) {
  const auto route = enabled ? Choose(inputs, status) : nullptr;
  if (!Ok(status)) return {};
  if (route && route->on_trial && !route->trying.exchange(true)) {
    Tensors outputs = Try(*route, inputs, status);
    route->trying = false;
    return outputs;
  }
  Result backend = RunBackend(route ? route->EngineAt(route->chosen).get() : nullptr, inputs);
  if (backend.outcome == Result::kAnswered) return Count(std::move(backend), true);
  Result tensorflow = RunTensorFlow(inputs, status);
  // A call that fails in both engines is the user's error, not ours.
  if (backend.outcome == Result::kFailed && Ok(status)) Tell(Event::kFailure, inputs, route->id, 0, {&backend}, status);
  return Count(std::move(tensorflow), false);
}

std::shared_ptr<Route> Cluster::Choose(const Tensors& inputs, TF_Status* status) {
  // Python answers nonzero to have us look again. Other threads may undo its work, so the looks are bounded.
  for (int look = 0; look < 8; ++look) {
    int64_t generation;
    auto route = Find(inputs, generation);
    if (route) {
      if (route->calls_to_review-- != 0) return route;
      if (Tell(Event::kReview, inputs, route->id, generation, {}, status)) continue;
      int64_t unanswered = -1;
      route->calls_to_review.compare_exchange_strong(unanswered, 100);  // The gate was shut.
      return route;
    }
    if (misses_to_skip-- > 0 || !Tell(Event::kMiss, inputs, 0, generation, {}, status)) break;
  }
  return nullptr;
}

std::shared_ptr<Route> Cluster::Find(const Tensors& inputs, int64_t& generation) {
  std::unique_lock lock(mutex_);
  const auto routes = routes_;
  generation = generation_;
  lock.unlock();
  std::shared_ptr<Route> found;
  Routes stale;
  std::vector<int64_t> changed;
  for (const auto& route : *routes) {
    const size_t before = changed.size();
    const bool fits = !found && route->Fits(inputs);
    if (!fits && stale.empty()) continue;  // After one stale route, look for the others that hold old weights.
    for (const auto& weight : route->weights) {
      if (!weight.Unchanged(inputs)) changed.push_back(weight.input());
    }
    if (changed.size() > before) {
      stale.push_back(route);
    } else if (fits) {
      found = route;
      if (stale.empty()) break;
    }
  }
  if (found) found->last_used = ++clock_;
  if (stale.empty()) return found;
  lock.lock();
  auto kept = std::make_shared<Routes>(*routes_);
  for (const auto& route : stale) kept->erase(std::remove(kept->begin(), kept->end(), route), kept->end());
  for (int64_t input : changed) changed_[input] = 1;
  routes_ = std::move(kept);
  return found;
}

Tensors Cluster::Try(Route& route, const Tensors& inputs, TF_Status* status) {
  std::vector<Result> results(route.engines.size() + 1);
  std::vector<Result*> shown;
  for (auto& result : results) shown.push_back(&result);
  do {
    // Each goes first in turn, so that none always finds the inputs in cache.
    static std::atomic<size_t> turn;
    const size_t first = turn++;
    for (size_t step = 0; step < results.size(); ++step) {
      const size_t index = (first + step) % results.size();
      results[index] = index == route.engines.size() ? RunTensorFlow(inputs, status)
                                                     : RunBackend(route.EngineAt(index).get(), inputs);
    }
  } while (Ok(status) && Tell(Event::kTrial, inputs, route.id, 0, shown, status));
  const int chosen = route.chosen;
  const bool backend = Ok(status) && chosen != Route::kTensorFlow && results[chosen].outcome == Result::kAnswered;
  return Count(std::move(backend ? results[chosen] : results.back()), backend);
}

Result Cluster::RunBackend(const Engine* engine, const Tensors& inputs) {
  const Work work;
  Result result = engine && work.allowed ? Timed([&] { return engine->Run(inputs, counters); }) : Result();
  if (!result.copies.empty()) Tell(Event::kCopies, inputs, 0, 0, {&result}, Owned<TF_Status>(tf::NewStatus()).get());
  return result;
}

Result Cluster::RunTensorFlow(const Tensors& inputs, TF_Status* status) {
  return Timed([&] { return Result{Result::kAnswered, fallback_->Run(inputs, status), {}}; });
}

Tensors Cluster::Count(Result result, bool backend) {
  counters.Add(backend ? kBackendRuns : kTensorFlowRuns, 1);
  counters.Add(backend ? kBackendNanoseconds : kTensorFlowNanoseconds, result.nanoseconds);
  return std::move(result.outputs);
}

int Cluster::Tell(Event event, const Tensors& inputs, int64_t route, int64_t generation,
                  const std::vector<Result*>& results, TF_Status* status) {
  std::vector<Call::Attempt> attempts;
  for (const Result* r : results) {
    attempts.push_back({Pointers(r->outputs), r->error.c_str(), r->outcome, r->nanoseconds, r->copies.data(),
                        static_cast<int64_t>(r->copies.size())});
  }
  const std::string changed = (std::lock_guard(mutex_), changed_);
  Call call{id, route, generation, {graph_.data(), graph_.size(), nullptr}, {spec_.data(), spec_.size(), nullptr},
            Pointers(inputs), static_cast<int64_t>(inputs.size()), static_cast<int64_t>(output_types_.size()),
            changed.data(), attempts.data(), static_cast<int64_t>(attempts.size()), {}};
  const int answer = EnterPython(event, &call);
  if (call.error[0]) tf::SetStatus(status, TF_INTERNAL, call.error);
  return call.error[0] ? 0 : answer;
}

void Cluster::Add(std::shared_ptr<Route> route, size_t limit) {
  std::shared_ptr<const Routes> old;  // Its sessions are released after the lock.
  std::lock_guard lock(mutex_);
  old = routes_;
  auto routes = std::make_shared<Routes>(*old);
  const auto older = [](const auto& a, const auto& b) { return a->last_used < b->last_used; };
  if (routes->size() >= limit) routes->erase(std::min_element(routes->begin(), routes->end(), older));
  for (const auto& weight : route->weights) changed_[weight.input()] = 0;
  route->last_used = ++clock_;
  const auto freezes_less = [&](const auto& other) { return other->weights.size() < route->weights.size(); };
  routes->insert(std::find_if(routes->begin(), routes->end(), freezes_less), route);
  routes_ = std::move(routes);
  ++generation_;
}

void Cluster::Remove(int64_t route) {
  const auto gone = RouteWith(route);  // Its sessions are released after the lock.
  std::lock_guard lock(mutex_);
  auto routes = std::make_shared<Routes>(*routes_);
  routes->erase(std::remove(routes->begin(), routes->end(), gone), routes->end());
  routes_ = std::move(routes);
}

std::shared_ptr<Route> Cluster::RouteWith(int64_t route) {
  std::lock_guard lock(mutex_);
  const auto at = std::find_if(routes_->begin(), routes_->end(), [&](const auto& each) { return each->id == route; });
  return at == routes_->end() ? nullptr : *at;
}

}  // namespace tfbridge
