// The clusters that are alive. Python knows each by number only: TensorFlow may delete a kernel at any time, even with
// the GIL held.
#pragma once

#include <unistd.h>

#include <string_view>
#include <unordered_map>

#include "../core/forks.h"
#include "cluster.h"

namespace tfbridge {

// A cluster lives while it has users: kernels, direct calls, and Python when it keeps one for later.
struct Registry {
  struct Entry {
    std::shared_ptr<Cluster> cluster;
    int64_t users = 0;
    pid_t process = getpid();
  };

  // Adds a user to the cluster with this spec, which is made if there is none.
  std::shared_ptr<Cluster> Open(Definition definition) {
    std::lock_guard lock(mutex);
    const auto known = by_spec.find(definition.spec);
    const int64_t id = known == by_spec.end() ? next_id++ : known->second;
    Entry& entry = alive[id];
    if (!entry.cluster) {
      entry.cluster = std::make_shared<Cluster>(id, std::move(definition));
      by_spec[entry.cluster->definition.spec] = id;
    }
    ++entry.users;
    return entry.cluster;
  }

  // Returns how many there now are.
  int64_t AddUsers(int64_t id, int64_t count) {
    std::shared_ptr<Cluster> unused;  // Destroyed after the lock is released.
    std::lock_guard lock(mutex);
    const auto at = alive.find(id);
    if (at == alive.end()) return 0;
    if (at->second.process != getpid()) return at->second.users;  // A forked child would wait for its threads.
    if (const int64_t users = at->second.users += count) return users;
    unused = std::move(at->second.cluster);
    by_spec.erase(unused->definition.spec);
    alive.erase(at);
    unused->counters.Read(&dead.emplace_back()[1]);
    dead.back()[0] = id;
    return 0;
  }

  std::shared_ptr<Cluster> Alive(int64_t id) {
    std::lock_guard lock(mutex);
    const auto at = alive.find(id);
    return at == alive.end() ? nullptr : at->second.cluster;
  }

  std::mutex mutex;
  int64_t next_id = 1;
  std::unordered_map<int64_t, Entry> alive;
  std::unordered_map<std::string_view, int64_t> by_spec;
  // For Python to collect:
  std::vector<std::array<int64_t, kCounters + 1>> dead;  // A cluster's number, then its final counters.
  std::vector<int64_t> released_engines;
};

inline Registry& registry = *new Registry;  // Never freed: kernels may outlive static objects.
inline const bool registry_is_fork_safe = HoldAcrossForks(registry.mutex);

}  // namespace tfbridge
