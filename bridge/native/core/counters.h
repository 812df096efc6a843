// What is counted on every call, for the process and for each cluster.
#pragma once

#include <array>
#include <atomic>

#include "shared.h"

namespace tfbridge {

struct Counters {
  std::array<std::atomic<int64_t>, kCounters> values{};
  bool in_totals = true;  // Whether the process's counters include these.

  static Counters& Process() {
    static Counters process;
    return process;
  }

  void Read(int64_t* out) const {
    for (const auto& value : values) *out++ = value;
  }

  void Add(Counter counter, int64_t amount) {
    values[counter].fetch_add(amount, std::memory_order_relaxed);
    if (in_totals) Process().values[counter].fetch_add(amount, std::memory_order_relaxed);
  }
};

}  // namespace tfbridge
