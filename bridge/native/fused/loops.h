// All the inner loops. The file that includes this has defined kVectorBytes, kVectorRegisters and SquareRoot.
#include "vectors.h"
// These need the one above.
#include "chain_loops.h"

template <typename T>
constexpr Loops<T> kLoops = {ChainTask<T>::Run};
