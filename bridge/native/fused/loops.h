// All the inner loops. The file that includes this has defined kVectorBytes, kVectorRegisters and SquareRoot.
#include "vectors.h"
// These need the one above.
#include "chain_loops.h"
#include "window_loops.h"

constexpr Instructions Named(const char* name) {
  return {name,
          kFloats,
          kPanelVectors * kFloats,
          ChainTask<float>::Run,
          ChainTask<double>::Run,
          Multiply<>,
          MultiplyNarrow,
          MultiplyChannels,
          PoolMaxima,
          Pack,
          Add};
}
