// The inner loops for any processor. The compiler makes them SSE2 on x86-64, and NEON on Arm.
#include "instructions.h"

namespace fused {
namespace {

constexpr int kVectorBytes = 16, kVectorRegisters = 16;

#include "loops.h"

}  // namespace

const Instructions kPortable = Named("portable");

}  // namespace fused
