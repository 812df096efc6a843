#include "cluster.h"

#include <algorithm>
#include <chrono>

#include "../engines/deadline.h"

namespace tfbridge {
namespace {

constexpr int64_t kCallsToRetry = 100;      // Until a review that Python did not answer is tried again.
constexpr int64_t kLargeResult = 64 << 20;  // Bytes.
// In a trial, the backend is stopped after this many times TensorFlow's time, and these nanoseconds.
constexpr int64_t kTrialFactor = 20, kTrialSlack = 2'000'000'000;

std::atomic<int64_t> use_clock{0};  // Orders the uses of all routes in the process.

// A call as Python sees it, with all that it points to.
struct KeptCall {
  Call call{};
  std::shared_ptr<Cluster> cluster;
  Tensors inputs;
  std::deque<Result> results;
  std::vector<Attempt> attempts;
  std::string changed;
};

template <typename Function>
Result Timed(Function run) {
  const auto start = std::chrono::steady_clock::now();
  Result result = run();
  result.nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace

Cluster::Cluster(int64_t id, Definition given)
    : id(id),
      definition(std::move(given)),
      fallback_(definition.graph, definition.inputs, definition.output_types.size()),
      changed_(definition.inputs, 0) {}

Answer Cluster::Run(const Inputs& inputs, Mode mode, TF_Status* status) {
  auto route = (enabled || admitted) && mode != Mode::kTensorFlowOnly ? Choose(inputs, status) : nullptr;
  if (!Ok(status) || mode == Mode::kCompileOnly) return {};
  Tensors outputs = RunRoute(route.get(), inputs, mode, status);
  if (!Ok(status)) outputs.clear();
  return {std::move(outputs), std::move(route)};
}

Tensors Cluster::RunRoute(Route* route, const Inputs& inputs, Mode mode, TF_Status* status) {
  if (route && route->on_trial && result_bytes_ <= route->trial_bytes && !route->trying.exchange(true)) {
    Tensors outputs = Try(*route, inputs, status);
    route->trying = false;
    return outputs;
  }
  const auto engine = route ? route->EngineAt(route->chosen) : nullptr;
  Result backend = RunBackend(engine.get(), inputs);
  if (backend.outcome == Outcome::kAnswered) {
    route->NoteTime(backend.nanoseconds);
    return Count(std::move(backend), true);
  }
  if (mode == Mode::kBackendOnly && backend.outcome == Outcome::kDeclined) return {};
  if (engine && backend.outcome == Outcome::kDeclined) counters.Add(kGuardFallbacks, 1);
  Result tensorflow = RunTensorFlow(inputs, status);
  if (route) route->NoteTime(backend.nanoseconds + tensorflow.nanoseconds);
  // A call that fails in both engines is the user's error, not ours.
  if (backend.outcome == Outcome::kFailed && Ok(status)) Tell(Event::kFailure, inputs, route, 0, {&backend}, status);
  if (route) NoteGuard(*route, backend, false, inputs, status);
  return mode == Mode::kBackendOnly ? Tensors() : Count(std::move(tensorflow), false);
}

std::shared_ptr<Route> Cluster::Choose(const Inputs& inputs, TF_Status* status) {
  // Python answers nonzero to have us look again. Other threads may undo its work, so the looks are bounded.
  for (int look = 0; look < 8; ++look) {
    int64_t generation;
    if (auto route = Find(inputs, generation)) {
      if (!Review(*route, inputs, generation, status)) return route;
    } else if (misses_to_skip-- > 0 || !Tell(Event::kMiss, inputs, nullptr, generation, {}, status)) {
      break;
    }
  }
  return nullptr;
}

// Counts the call, and shows it to Python if a review is due. Returns whether to look for a route again.
bool Cluster::Review(Route& route, const Inputs& inputs, int64_t generation, TF_Status* status) {
  const int64_t calls = ++route.calls;
  if (calls <= route.review_at || route.reviewing.exchange(true)) return false;
  route.review_at = calls + kCallsToRetry;  // Python sets its own number, unless the gate is shut.
  const bool again = Tell(Event::kReview, inputs, &route, generation, {}, status);
  route.reviewing = false;
  return again;
}

std::shared_ptr<Route> Cluster::Find(const Inputs& inputs, int64_t& generation) {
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
  if (found) found->last_used = ++use_clock;
  if (stale.empty()) return found;
  lock.lock();
  const auto old = routes_;
  auto kept = std::make_shared<Routes>(*old);
  for (const auto& route : stale) kept->erase(std::remove(kept->begin(), kept->end(), route), kept->end());
  for (int64_t input : changed) changed_[input] = 1;
  routes_ = std::move(kept);
  lock.unlock();  // Before the stale routes go.
  return found;
}

Tensors Cluster::Try(Route& route, const Inputs& inputs, TF_Status* status) {
  std::vector<Result> results(route.engines.size() + 1);
  std::vector<Result*> shown;
  for (auto& result : results) shown.push_back(&result);
  do {
    // Each goes first in turn, so that none always finds the inputs in cache. Large results take less memory with
    // TensorFlow last, since it works in place. Until it has run, it goes first: its time is the others' limit.
    static std::atomic<size_t> turn;
    const size_t first = !tensorflow_nanoseconds_ ? route.engines.size() : result_bytes_ > kLargeResult ? 0 : turn++;
    for (auto& result : results) result = {};
    for (size_t step = 0; step < results.size(); ++step) {
      const size_t index = (first + step) % results.size();
      const int64_t time_limit = tensorflow_nanoseconds_ ? kTrialFactor * tensorflow_nanoseconds_ + kTrialSlack : 0;
      results[index] = index == route.engines.size() ? RunTensorFlow(inputs, status)
                                                     : RunBackend(route.EngineAt(index).get(), inputs, time_limit);
    }
    const auto quickest = [](const Result& a, const Result& b) { return a.nanoseconds < b.nanoseconds; };
    tfbridge_chore_nanoseconds -= std::min_element(results.begin(), results.end(), quickest)->nanoseconds;
    for (const auto& result : results) tfbridge_chore_nanoseconds += result.nanoseconds;
  } while (Ok(status) && Tell(Event::kTrial, inputs, &route, 0, shown, status));
  NoteGuard(route, results.front(), true, inputs, status);
  const int chosen = route.chosen;
  const bool backend = Ok(status) && chosen != kTensorFlow && results[chosen].outcome == Outcome::kAnswered;
  return Count(std::move(backend ? results[chosen] : results.back()), backend);
}

// Outside a trial, Python hears of a guard's failures ever more rarely.
void Cluster::NoteGuard(Route& route, Result& backend, bool on_trial, const Inputs& inputs, TF_Status* status) {
  if (!backend.guard || !Ok(status)) return;
  const int64_t failures = backend.guard_failures = route.CountFailure(backend.guard);
  if (on_trial || !(failures & (failures - 1))) Tell(Event::kGuard, inputs, &route, 0, {&backend}, status);
}

Result Cluster::RunBackend(const Engine* engine, const Inputs& inputs, int64_t time_limit) {
  const Work work;
  if (!engine || !work.allowed) return {};
  Result result;
  if (time_limit) {
    Deadline deadline(time_limit);
    result = Timed([&] { return engine->Run(inputs, counters, deadline.options()); });
    if (deadline.End() && result.outcome == Outcome::kFailed) result.outcome = Outcome::kDeclined;
  } else {
    result = Timed([&] { return engine->Run(inputs, counters); });
  }
  if (!result.copies.empty()) {
    Tell(Event::kCopies, inputs, nullptr, 0, {&result}, Owned<TF_Status>(tf::NewStatus()).get());
  }
  return result;
}

Result Cluster::RunTensorFlow(const Inputs& inputs, TF_Status* status) {
  Result result = Timed([&] { return Result{Outcome::kAnswered, fallback_.Run(inputs, status), {}}; });
  if (!Ok(status)) return result;
  int64_t bytes = 0;
  for (const auto& output : result.outputs) bytes += tf::TensorByteSize(output.get());
  result_bytes_ = bytes;
  tensorflow_nanoseconds_ = result.nanoseconds;
  return result;
}

Tensors Cluster::Count(Result result, bool backend) {
  counters.Add(backend ? kBackendRuns : kTensorFlowRuns, 1);
  counters.Add(backend ? kBackendNanoseconds : kTensorFlowNanoseconds, result.nanoseconds);
  return std::move(result.outputs);
}

int Cluster::Tell(Event event, const Inputs& inputs, const Route* route, int64_t generation,
                  const std::vector<Result*>& results, TF_Status* status) {
  const auto kept = std::make_shared<KeptCall>();
  kept->cluster = shared_from_this();
  for (const TF_Tensor* input : inputs) kept->inputs.push_back(Hold(input));
  for (const Result* given : results) {
    Result& r = kept->results.emplace_back(Result{given->outcome, {}, given->error, given->nanoseconds, given->copies});
    for (const auto& output : given->outputs) r.outputs.push_back(Hold(output.get()));
    kept->attempts.push_back({Pointers(r.outputs), r.error.c_str(), r.outcome, r.nanoseconds, r.copies.data(),
                              static_cast<int64_t>(r.copies.size()), given->guard, given->guard_failures});
  }
  kept->changed = (std::lock_guard(mutex_), changed_);
  Call& call = kept->call;
  call.cluster = id;
  call.generation = generation;
  if (route) {
    call.route = route->id;
    call.route_calls = route->calls;
    call.unusual_calls = route->unusual_calls;
  }
  call.result_bytes = result_bytes_;
  call.caller = pthread_self();
  call.graph = {definition.graph.data(), definition.graph.size(), nullptr};
  call.spec = {definition.spec.data(), definition.spec.size(), nullptr};
  call.inputs = Pointers(kept->inputs);
  call.input_count = inputs.size();
  call.output_count = definition.output_types.size();
  call.changed = kept->changed.data();
  call.attempts = kept->attempts.data();
  call.attempt_count = kept->attempts.size();
  const auto answer = EnterPython(event, {kept, &call});
  if (!answer) return 0;
  if (call.error[0]) tf::SetStatus(status, TF_INTERNAL, call.error);
  return call.error[0] ? 0 : *answer;
}

void Cluster::Add(std::shared_ptr<Route> route, size_t limit) {
  std::shared_ptr<const Routes> old;  // Its sessions are released after the lock.
  std::lock_guard lock(mutex_);
  old = routes_;
  auto routes = std::make_shared<Routes>(*old);
  const auto older = [](const auto& a, const auto& b) { return a->last_used < b->last_used; };
  if (routes->size() >= limit) routes->erase(std::min_element(routes->begin(), routes->end(), older));
  for (const auto& weight : route->weights) changed_[weight.input()] = 0;
  route->last_used = ++use_clock;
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
