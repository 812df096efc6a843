// Remembers which of TensorFlow's buffers a device already holds.
#pragma once

#include <list>
#include <mutex>
#include <tuple>

#include "../core/api.h"
#include "../host/views.h"

namespace tfbridge {

// Held for all work on a device, mirrors included: WebGPU is not thread-safe. Its holder never waits for the GIL.
std::mutex& DeviceMutex();

// A device tensor with the same bytes as a host tensor. Holding the latter keeps TensorFlow from writing to it, so
// the same address means the same value, unless its watch says otherwise. Engines own mirrors; one that has been
// evicted is empty.
class Mirror : public std::enable_shared_from_this<Mirror> {
 public:
  using Key = std::tuple<const OrtMemoryInfo*, const void*, size_t>;  // The device, the host address, the bytes.

  // `maker` stands for the session that allocated `device`.
  Mirror(const OrtMemoryInfo* memory, Owned<TF_Tensor> host, Owned<OrtValue> device, const void* maker);
  ~Mirror() { Evict(); }

  static std::shared_ptr<Mirror> Find(const OrtMemoryInfo* memory, const TF_Tensor* host);
  static void EvictBeyond(size_t bytes);  // The least recently used go first.
  static void EvictAllOf(const void* maker);

  const TF_Tensor* host() const { return host_.get(); }
  OrtValue* device() const { return device_.get(); }

 private:
  void Evict();

  const Key key_;
  const void* const maker_;
  Owned<TF_Tensor> host_;
  std::shared_ptr<const Watch> watch_;  // Null for memory that is not TensorFlow's.
  Owned<OrtValue> device_;
  std::list<Mirror*>::iterator place_;
};

}  // namespace tfbridge
