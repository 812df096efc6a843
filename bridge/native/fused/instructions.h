// The inner loops, which are compiled once for each set of vector instructions.
#pragma once

// The loops' own headers include nothing: what is shared must be compiled for any processor, before a target is set.
#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#include "chain.h"

namespace fused {

template <typename T>
struct Loops {
  void (*chain)(const ChainRun& run, int64_t task);
};

struct Instructions {
  const char* name;
  Loops<float> floats;
  Loops<double> doubles;
};

extern const Instructions kAvx512, kAvx2, kPortable;

const Instructions& ChosenInstructions();

template <typename T>
const Loops<T>& ChosenLoops() {
  if constexpr (std::is_same_v<T, float>) return ChosenInstructions().floats;
  else return ChosenInstructions().doubles;
}

}  // namespace fused
