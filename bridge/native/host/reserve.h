#pragma once

#include "../core/api.h"

namespace tfbridge {

void RegisterReserveOp(TF_Status* status);

}  // namespace tfbridge
