#include "mirrors.h"

#include <map>

#include "../host/internals.h"

namespace tfbridge {
namespace {

// Never freed: TensorFlow may delete a kernel after static objects are gone.
struct Table {
  std::mutex mutex;
  std::map<Mirror::Key, Mirror*> by_host;
  std::list<Mirror*> by_use;  // The most recent last.
  size_t bytes = 0;
};
Table& table = *new Table;

Mirror::Key KeyOf(const OrtMemoryInfo* memory, const TF_Tensor* host) {
  return {memory, tf::TensorData(host), tf::TensorByteSize(host)};
}

}  // namespace

std::mutex& DeviceMutex() { return table.mutex; }

Mirror::Mirror(const OrtMemoryInfo* memory, Owned<TF_Tensor> host, Owned<OrtValue> device, const void* maker)
    : key_(KeyOf(memory, host.get())), maker_(maker), host_(std::move(host)), device_(std::move(device)) {
  if (!MayChangeInPlace(host_.get())) watch_ = Watch::Of(host_.get());
  table.by_host[key_] = this;
  place_ = table.by_use.insert(table.by_use.end(), this);
  table.bytes += std::get<size_t>(key_);
}

std::shared_ptr<Mirror> Mirror::Find(const OrtMemoryInfo* memory, const TF_Tensor* host) {
  const auto at = table.by_host.find(KeyOf(memory, host));
  if (at == table.by_host.end()) return nullptr;
  if (const auto& watch = at->second->watch_; watch && !watch->Unchanged()) return at->second->Evict(), nullptr;
  table.by_use.splice(table.by_use.end(), table.by_use, at->second->place_);
  return at->second->shared_from_this();
}

void Mirror::EvictBeyond(size_t bytes) {
  while (table.bytes > bytes) table.by_use.front()->Evict();
}

void Mirror::EvictAllOf(const void* maker) {
  for (auto next = table.by_use.begin(); next != table.by_use.end();) {
    Mirror* mirror = *next++;
    if (mirror->maker_ == maker) mirror->Evict();
  }
}

void Mirror::Evict() {
  if (!host_) return;
  table.by_host.erase(key_);
  table.by_use.erase(place_);
  table.bytes -= std::get<size_t>(key_);
  host_.reset();
  watch_.reset();
  device_.reset();
}

TFBRIDGE_EXPORT int64_t tfbridge_mirrored_bytes() {
  std::lock_guard lock(table.mutex);
  return table.bytes;
}

// Python's way to the device: it must not hold the mutex itself, since it waits for the GIL between two calls.
// The function takes up to eight pointers or sizes.
TFBRIDGE_EXPORT void* tfbridge_call_on_device(void* (*function)(void*, void*, void*, void*, void*, void*, void*, void*),
                                              void* a, void* b, void* c, void* d, void* e, void* f, void* g, void* h) {
  std::lock_guard lock(table.mutex);
  return function(a, b, c, d, e, f, g, h);
}

}  // namespace tfbridge
