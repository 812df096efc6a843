// The op Chain: a small program of elementwise steps and reductions, run over a grid one block at a time.
//
// A block's intermediate results stay in the first-level cache, so each tensor is read or written once.
// translators/fusion/program.py writes the programs.
#pragma once

#include "node.h"

namespace fused {

// Keep these in step with translators/fusion/program.py.
constexpr int kMaxRank = 6, kMaxRegisters = 64, kMaxPorts = 96;
enum Code {
  kConstant,
  kLoad,
  kLoadRepeated,
  kTotal,
  kGreatest,
  kLeast,
  kCopy,
  kNeg,
  kAbs,
  kSqrt,
  kRound,
  kExp,
  kLog,
  kTanh,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMax,
  kMin,
  kAtLeast,
  kAtMost,
  kEqual,
  kLess,
  kLessOrEqual,
  kWhere,
  kCodes
};

constexpr int kBlockBytes = 2048;

// How one input or output lies over the grid. A stride of 0 repeats an input, and reduces an output.
struct Port {
  int tensor;
  Type type;
  int64_t offset;
  int64_t period, shift;  // Of a rolled input, which is otherwise dense. See View in translators/fusion/views.py.
  int64_t strides[kMaxRank];
};

// Registers hold a block each. Booleans are held as 0 and 1.
struct Step {
  Code code;
  int result, operands[3];
  int port;  // The input that it loads, the output that receives its result, or -1.
  double constant;

  bool reduces() const { return code >= kTotal && code <= kLeast; }
  bool loads() const { return code == kLoad || code == kLoadRepeated; }
};

// A grid of at least two axes, cut into tasks along one of them. The cut follows from the sizes alone, so that results
// do not depend on the number of threads.
struct Plan {
  int rank;
  int64_t sizes[kMaxRank];
  std::vector<Port> ports;
  int64_t rows, columns;  // Of a block, along the last two axes.
  int split_axis;
  int64_t tasks, task_size;
};

// A port's memory in one call.
struct Memory {
  char* elements;
  int64_t count;
  double* partials;     // Where a long reduction gathers its results, or null if it does so in `elements`.
  int64_t task_stride;  // Between the tasks' partials; 0 if they share them.
};

struct ChainRun {
  const Step *begin, *end;
  const Plan& plan;
  const Memory* memory;
};

}  // namespace fused
