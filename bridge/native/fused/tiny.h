// The op Tiny: a program over tensors of a few numbers each, which would cost far more to start as separate nodes.
//
// Every number has a cell in one array. A step lists the cells that it reads, so reshaping, slicing and transposing
// need no step. translators/fusion/tiny_program.py writes the programs.
#pragma once

#include "chain.h"

namespace fused {

constexpr int kWidestVector = 16;  // Lists of cells, and the array, have room for a last vector that is not full.

struct TinyStep {
  Code code;
  int first, count;  // The cells of its result.
  // A list for each operand; or for a reduction, for each term. Each is `stride` long.
  int lists, stride;
  std::vector<int32_t> cells;
};

}  // namespace fused
