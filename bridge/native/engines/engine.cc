#include "engine.h"

#include <algorithm>
#include <cstring>

#include "../clusters/registry.h"
#include "../core/lender.h"
#include "deadline.h"
#include "values.h"

namespace tfbridge {

Engine::Engine(const EngineSpec& spec, std::vector<int> output_types)
    : session_(spec.session),
      id_(spec.id),
      finite_only_(spec.finite_only),
      feeds_(spec.feeds, spec.feeds + spec.feed_count),
      output_types_(std::move(output_types)) {
  for (int64_t feed : feeds_) names_.push_back(InputName(feed));
  for (size_t index = 0; index < output_types_.size(); ++index) names_.push_back(OutputName(index));
  if (spec.guarded) names_.push_back("tfbridge_guard");
  for (const auto& name : names_) {
    (input_names_.size() < feeds_.size() ? input_names_ : output_names_).push_back(name.c_str());
  }
}

Engine::~Engine() {
  session_.reset();
  std::lock_guard lock(registry.mutex);
  registry.released_engines.push_back(id_);
}

Result Engine::Run(const Inputs& inputs, Counters& counters, const OrtRunOptions* options) const {
  Result result;
  const auto finite = [&](int64_t feed) { return AllFinite(inputs[feed]); };
  if (finite_only_ && !std::all_of(feeds_.begin(), feeds_.end(), finite)) return result;
  try {
    Answer(inputs, options, counters, result);
  } catch (const std::exception& error) {
    result.outcome = std::strstr(error.what(), kLeftToTensorFlow) ? Outcome::kDeclined : Outcome::kFailed;
    result.outputs.clear();
    result.error = error.what();
  }
  return result;
}

void Engine::Answer(const Inputs& inputs, const OrtRunOptions* options, Counters& counters, Result& result) const {
  std::vector<Owned<OrtValue>> fed, fetched(output_names_.size());
  fed.reserve(feeds_.size());
  for (int64_t feed : feeds_) fed.push_back(Wrap(inputs[feed]));
  Check(ort::Run(session_.get(), options, input_names_.data(), reinterpret_cast<OrtValue**>(fed.data()), fed.size(),
                 output_names_.data(), fetched.size(), reinterpret_cast<OrtValue**>(fetched.data())));
  if (const float guard = guarded() ? *static_cast<float*>(Data(fetched.back().get())) : 0; guard != 0) {
    result.guard = guard >= 1 && guard < 1 << 24 ? guard : 1;
    return;
  }
  for (size_t index = 0; index < output_types_.size(); ++index) {
    AdoptOutput(std::move(fetched[index]), counters, result);
  }
  result.outcome = Outcome::kAnswered;
}

void Engine::AdoptOutput(Owned<OrtValue> value, Counters& counters, Result& result) const {
  const size_t index = result.outputs.size();
  const void* data = Data(value.get());
  const TF_Tensor* tensor = result.outputs.emplace_back(Adopt(std::move(value), output_types_[index])).get();
  if (tf::TensorData(tensor) != data) Count(CopyReason::kAlignment, index, tf::TensorByteSize(tensor), counters, result);
}

void Engine::Count(CopyReason why, size_t index, size_t bytes, Counters& counters, Result& result) {
  if (bytes == 0) return;
  const bool upload = why <= CopyReason::kVariable;
  counters.Add(upload ? kCopiesToBackend : kCopiesToTensorFlow, 1);
  counters.Add(upload ? kBytesToBackend : kBytesToTensorFlow, bytes);
  if (listing_copies) result.copies.push_back({why, static_cast<int64_t>(index), static_cast<int64_t>(bytes)});
}

TFBRIDGE_EXPORT const std::atomic<bool>* tfbridge_stop_flag() { return stop_flag; }

TFBRIDGE_EXPORT void tfbridge_list_copies(int on) { listing_copies = on; }

}  // namespace tfbridge
