// The inner loops for any processor. The compiler makes them SSE2 on x86-64, and NEON on Arm.
#include <cmath>

#include "instructions.h"

namespace fused {
namespace {

constexpr int kVectorBytes = 16, kVectorRegisters = 16;

template <typename V>
V SquareRoot(V x) {
  for (size_t lane = 0; lane < sizeof x / sizeof x[0]; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

#include "loops.h"

}  // namespace

const Instructions kPortable = Named("portable");

}  // namespace fused
