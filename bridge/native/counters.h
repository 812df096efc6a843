// What is counted on every call, for the process and for each cluster.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace tfbridge {

// Keep in step with COUNTERS in bridge/native/library.py.
enum Counter {
  kBackendRuns,
  kTensorFlowRuns,
  kBackendNanoseconds,
  kTensorFlowNanoseconds,
  kCopiesToBackend,
  kCopiesToTensorFlow,
  kBytesToBackend,
  kBytesToTensorFlow,
  kCounters
};

struct Counters {
  std::array<std::atomic<int64_t>, kCounters> values{};

  static Counters& Process() {
    static Counters process;
    return process;
  }

  void Read(int64_t* out) const {
    for (const auto& value : values) *out++ = value;
  }

  void Add(Counter counter, int64_t amount) {
    values[counter].fetch_add(amount, std::memory_order_relaxed);
    Process().values[counter].fetch_add(amount, std::memory_order_relaxed);
  }
};

}  // namespace tfbridge
