#include "fallback.h"

#include <chrono>

#include "engine.h"

namespace tfbridge {
namespace {

// Serialized by Python, and never freed: TensorFlow's threads may outlive static objects.
const std::string *config, *on_this_thread;

}  // namespace

TFBRIDGE_EXPORT void tfbridge_configure_fallback(const char* session_config, size_t config_length,
                                                 const char* run_options, size_t options_length) {
  config = new std::string(session_config, config_length);
  on_this_thread = new std::string(run_options, options_length);
}

const std::string& FallbackConfig() { return *config; }

Fallback::Fallback(const std::string& graph, size_t inputs, size_t outputs) : graph_(graph) {
  for (size_t i = 0; i < inputs; ++i) names_.push_back(InputName(i) + ":0");
  for (size_t i = 0; i < outputs; ++i) names_.push_back(OutputName(i) + ":0");
  for (const auto& name : names_) (feeds_.size() < inputs ? feeds_ : fetches_).push_back(name.c_str());
}

Fallback::~Fallback() {
  if (session_) tf::DeleteDeprecatedSession(session_, Owned<TF_Status>(tf::NewStatus()).get());
}

// The older of TensorFlow's two session APIs takes the nodes as they are. The newer one infers shapes again, and may
// then reject a graph that runs, since the static shapes around the cluster are no longer there.
void Fallback::Start(TF_Status* status) {
  std::lock_guard lock(mutex_);
  if (session_) return;
  const std::unique_ptr<void, void (*)(void*)> options(tf::NewSessionOptions(), tf::DeleteSessionOptions);
  tf::SetConfig(options.get(), config->data(), config->size(), status);
  TF_Session* session = tf::NewDeprecatedSession(options.get(), status);
  if (!session) return;
  tf::ExtendGraph(session, graph_.data(), graph_.size(), status);
  if (Ok(status)) {
    session_ = session;
  } else {
    tf::DeleteDeprecatedSession(session, Owned<TF_Status>(tf::NewStatus()).get());
  }
}

void Fallback::RunOnThisThread(const Inputs& inputs, const char* target, TF_Status* status) {
  Start(status);
  if (!Ok(status)) return;
  const TF_Buffer inline_run{on_this_thread->data(), on_this_thread->size(), nullptr};
  tf::Run(session_, &inline_run, feeds_.data(), inputs.data(), feeds_.size(), nullptr, nullptr, 0, &target, 1, nullptr,
          status);
}

Tensors Fallback::Run(const Inputs& inputs, TF_Status* status) {
  Start(status);
  if (!Ok(status)) return {};
  // Running branches side by side pays for the change of threads only in a long run.
  const TF_Buffer inline_run{on_this_thread->data(), on_this_thread->size(), nullptr};
  const auto start = std::chrono::steady_clock::now();
  Tensors outputs(fetches_.size());
  tf::Run(session_, slow_ ? nullptr : &inline_run, feeds_.data(), inputs.data(), feeds_.size(), fetches_.data(),
          reinterpret_cast<TF_Tensor**>(outputs.data()), fetches_.size(), nullptr, 0, nullptr, status);
  slow_ = std::chrono::steady_clock::now() - start > std::chrono::milliseconds(2);
  return outputs;
}

}  // namespace tfbridge
