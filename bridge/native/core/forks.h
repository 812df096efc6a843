// The native core's one hook on `fork`.
#pragma once

#include <mutex>

namespace tfbridge {

// A fork waits for this mutex, or a child could find it locked for good. Its holder must wait for no other such one.
// Call it while the library loads.
bool HoldAcrossForks(std::mutex& mutex);

}  // namespace tfbridge
