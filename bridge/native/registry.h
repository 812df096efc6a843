// The kernels that are alive. Python knows each by number only: TensorFlow may delete one at any time, even with the
// GIL held.
#pragma once

#include <unordered_map>

#include "cluster.h"

namespace tfbridge {

struct Registry {
  std::shared_ptr<Cluster> Alive(int64_t id) {
    std::lock_guard lock(mutex);
    const auto at = alive.find(id);
    return at == alive.end() ? nullptr : at->second.lock();
  }

  std::mutex mutex;
  int64_t next_id = 1;
  std::unordered_map<int64_t, std::weak_ptr<Cluster>> alive;
  std::vector<std::array<int64_t, kCounters + 1>> dead;  // Number, then final counters.
};

inline Registry& registry = *new Registry;  // Never freed: kernels may outlive static objects.

}  // namespace tfbridge
