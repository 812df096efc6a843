#pragma once

#include "../core/api.h"

namespace tfbridge {

void RegisterReserveOps(TF_Status* status);

}  // namespace tfbridge
