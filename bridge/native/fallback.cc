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

Fallback::~Fallback() {
  if (session_) tf::DeleteSession(session_, Owned<TF_Status>(tf::NewStatus()).get());
}

void Fallback::Start(TF_Status* status) {
  std::lock_guard lock(mutex_);
  if (session_) return;
  // The session keeps its graph alive.
  std::unique_ptr<TF_Graph, void (*)(TF_Graph*)> graph(tf::NewGraph(), tf::DeleteGraph);
  std::unique_ptr<void, void (*)(void*)> import(tf::NewImportGraphDefOptions(), tf::DeleteImportGraphDefOptions),
      options(tf::NewSessionOptions(), tf::DeleteSessionOptions);
  const TF_Buffer buffer{graph_.data(), graph_.size(), nullptr};
  tf::GraphImportGraphDef(graph.get(), &buffer, import.get(), status);
  if (tf::GetCode(status) != TF_OK) return;
  const auto find = [&](const std::string& name) { return tf::GraphOperationByName(graph.get(), name.c_str()); };
  for (size_t i = 0; i < feeds_.size(); ++i) feeds_[i] = {find(InputName(i)), 0};
  for (size_t i = 0; i < fetches_.size(); ++i) fetches_[i] = {find(OutputName(i)), 0};
  tf::SetConfig(options.get(), config->data(), config->size(), status);
  session_ = tf::NewSession(graph.get(), options.get(), status);
}

Tensors Fallback::Run(const Tensors& inputs, TF_Status* status) {
  Start(status);
  if (tf::GetCode(status) != TF_OK) return {};
  // Running branches side by side pays for the change of threads only in a long run.
  const TF_Buffer inline_run{on_this_thread->data(), on_this_thread->size(), nullptr};
  const auto start = std::chrono::steady_clock::now();
  Tensors outputs(fetches_.size());
  tf::SessionRun(session_, slow_ ? nullptr : &inline_run, feeds_.data(), Pointers(inputs), feeds_.size(),
                 fetches_.data(), reinterpret_cast<TF_Tensor**>(outputs.data()), fetches_.size(), nullptr, 0, nullptr,
                 status);
  slow_ = std::chrono::steady_clock::now() - start > std::chrono::milliseconds(2);
  return outputs;
}

}  // namespace tfbridge
