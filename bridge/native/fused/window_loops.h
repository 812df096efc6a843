// The inner loops of convolutions.

constexpr int kPanelVectors = kVectorRegisters / 8;

// Finishes the columns from `column` on, which fill no whole vector.
TFBRIDGE_INLINE void FinishPart(const Product& p, int64_t row, int64_t column, const float* sums) {
  float* const to = p.c + p.c_rows[row];
  const float *from = p.start ? p.start : to, *added = p.added ? p.added + p.c_rows[row] : nullptr;
  const auto finish = [&](auto x) __attribute__((always_inline)) {
    using X = decltype(x);
    for (constexpr int kCount = sizeof x / sizeof(float); column + kCount <= p.columns; column += kCount, sums += kCount) {
      x = Load<X>(sums) + Load<X>(from + column);
      if (added) x += Load<X>(added + column);
      Store(to + column, p.activation ? Bounded(x, p.activation->low, p.activation->high) : x);
    }
  };
  finish(Vector<float, 16>{});
  finish(0.f);
}

constexpr int kTurns = kVectorRegisters == 32 ? 2 : 4;

// Memory to fetch into the second-level cache, a little in every `kTurns` turns of the innermost loop.
struct Fetch {
  uintptr_t next, step;
};

// Keeps kRows by kVectors sums in registers. Rows past the last one repeat it, and are not stored.
template <int kRows, int kVectors>
__attribute__((noinline)) void MultiplyTile(const Product& p, int64_t first, Fetch& fetch) {
  const int64_t count = std::min<int64_t>(kRows, p.rows - first), step = p.a_step, stride = p.b_stride;
  const float* rows[kRows];
  Floats sums[kRows][kVectors];
  TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
    const int64_t row = first + std::min<int64_t>(i, count - 1);
    rows[i] = p.a + p.a_rows[row];
    TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = Floats{};
      if (j * kFloats % 16) continue;
      __builtin_prefetch(p.c + p.c_rows[row] + j * kFloats, 1);
      if (p.added) __builtin_prefetch(p.added + p.c_rows[row] + j * kFloats);
    }
  }
  const float* b = p.b;
  auto [ahead, ahead_step] = fetch;
  const auto turn = [&](int64_t at) __attribute__((always_inline)) {
    Floats right[kVectors];
    TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) right[j] = Load<Floats>(b + j * kFloats);
    TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
      const Floats left = Splat(rows[i][at]);
      TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] += left * right[j];
    }
    b += stride;
  };
  for (int64_t segment = 0; segment < p.segment_count; ++segment) {
    int64_t at = p.segments[segment];
    const float* const end = b + p.run * stride;
    // Counting and fetching take as many instructions as the arithmetic, unless several turns share them.
    for (const int64_t stop = at + (step == 1 ? p.run / kTurns * kTurns : 0); at < stop; at += kTurns) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      ahead += ahead_step;
      TFBRIDGE_UNROLLED for (int k = 0; k < kTurns; ++k) turn(at + k);
      asm("" : "+r"(at));  // Or the compiler keeps a pointer for each row and turn, and runs out of registers.
    }
    for (; b < end; at += step) turn(at);
  }
  fetch.next = ahead;
  const bool whole = p.columns == kVectors * kFloats;
  float* const c = p.c;
  const float *const start = p.start, *const added = p.added;
  const Activation activation = ActivationOf(p);
  float last[kRows][kFloats];
  TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
    if (i >= count) continue;
    const int64_t place = p.c_rows[first + i];
    const float* from = start ? start : c + place;
    TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) {
      if (j == kVectors - 1 && !whole) {
        Store(last[i], sums[i][j]);
        continue;
      }
      Floats x = sums[i][j] + Load<Floats>(from + j * kFloats);
      if (added) x += Load<Floats>(added + place + j * kFloats);
      Store(c + place + j * kFloats, Bounded(x, activation.low, activation.high));
    }
  }
  for (int64_t i = 0; !whole && i < count; ++i) FinishPart(p, first + i, (kVectors - 1) * kFloats, last[i]);
  ApplyCurve(p, first, count);
}

template <int kVectors = kPanelVectors>
void MultiplyPanel(const Product& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kFloats) return MultiplyPanel<kVectors - 1>(p);
  }
  constexpr int kRows = std::min(8, kVectorRegisters * 3 / 4 / kVectors);
  Fetch fetch{reinterpret_cast<uintptr_t>(p.b), 0};
  if (p.next_b && p.rows > kRows) {
    fetch.next = reinterpret_cast<uintptr_t>(p.next_b);
    fetch.step = std::min<int64_t>(CeilDiv(kTurns * p.columns * sizeof(float), CeilDiv(p.rows, kRows)), 64);
  }
  int64_t row = 0;
  for (; row + kRows / 2 < p.rows; row += kRows) MultiplyTile<kRows, kVectors>(p, row, fetch);
  if (row + 1 == p.rows) MultiplyTile<1, kVectors>(p, row, fetch);
  else if (row < p.rows) MultiplyTile<kRows / 2, kVectors>(p, row, fetch);
}

void Multiply(const Product& whole) {
  constexpr int64_t kColumns = kPanelVectors * kFloats;
  for (int64_t column = 0; column < whole.columns; column += kColumns) {
    Product p = whole;
    p.columns = std::min(kColumns, whole.columns - column), p.b += column, p.c += column;
    if (p.start) p.start += column;
    if (p.added) p.added += column;
    if (p.next_b) p.next_b += column * p.segment_count * p.run;
    MultiplyPanel(p);
  }
}

// For so few columns that most of a vector would go unused. `b` is transposed, and `run` is a number of whole vectors.
void MultiplyNarrow(const Product& p) {
  constexpr int kRows = 8;
  for (int64_t first = 0; first < p.rows; first += kRows) {
    const float *rows[kRows], *b = p.b;
    for (int i = 0; i < kRows; ++i) rows[i] = p.a + p.a_rows[std::min(first + i, p.rows - 1)];
    for (int64_t column = 0; column < p.columns; ++column) {
      Floats sums[kRows] = {};
      for (int64_t segment = 0; segment < p.segment_count; ++segment) {
        for (int64_t at = p.segments[segment], end = at + p.run; at < end; at += kFloats, b += kFloats) {
          TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) sums[i] += Load<Floats>(rows[i] + at) * Load<Floats>(b);
        }
      }
      TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
        if (first + i >= p.rows) break;
        p.c[p.c_rows[first + i] + column] = p.start[column] + SumOfLanes<float, kVectorBytes>(sums[i]);
      }
    }
  }
}

// Calls `Loop::At<X>(channel, ...)` for all channels, with X a whole vector, a short one, or one number.
template <typename Loop, typename... Arguments>
TFBRIDGE_INLINE void OverChannels(int64_t channels, const Arguments&... arguments) {
  int64_t channel = 0;
  for (; channel + kFloats <= channels; channel += kFloats) Loop::template At<Floats>(channel, arguments...);
  for (; channel + 4 <= channels; channel += 4) Loop::template At<Vector<float, 16>>(channel, arguments...);
  for (; channel < channels; ++channel) Loop::template At<float>(channel, arguments...);
}

struct ChannelTile {
  static constexpr int kRows = 8;

  template <typename X>
  static TFBRIDGE_INLINE void At(int64_t channel, const Product& p, const float* const* rows, float* const* results) {
    X sums[kRows] = {};
    const float* b = p.b + channel;
    for (int64_t segment = 0; segment < p.segment_count; ++segment, b += p.b_stride) {
      const X right = Load<X>(b);
      const int64_t at = p.segments[segment] + channel;
      TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) sums[i] += Load<X>(rows[i] + at) * right;
    }
    const Activation activation = ActivationOf(p);
    TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) sums[i] += Load<X>((p.start ? p.start : results[i]) + channel);
    TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
      Store(results[i] + channel, Bounded(sums[i], activation.low, activation.high));
    }
  }
};

// The product for each channel alone, with `b` unpadded and nothing `added`:
//   c[c_rows[i] + j] = start[j] + sum over s of a[a_rows[i] + segments[s] + j] * b[s][j]
void MultiplyChannels(const Product& p) {
  for (int64_t first = 0; first < p.rows; first += ChannelTile::kRows) {
    const float* rows[ChannelTile::kRows];
    float* results[ChannelTile::kRows];
    TFBRIDGE_UNROLLED for (int i = 0; i < ChannelTile::kRows; ++i) {
      const int64_t row = std::min(first + i, p.rows - 1);  // Rows past the last one repeat it.
      rows[i] = p.a + p.a_rows[row], results[i] = p.c + p.c_rows[row];
    }
    OverChannels<ChannelTile>(p.columns, p, +rows, +results);
    ApplyCurve(p, first, std::min<int64_t>(ChannelTile::kRows, p.rows - first));
  }
}

// Copies a matrix into rows that are padded with zeros to whole vectors.
void Pack(const float* from, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride, float* to,
          int64_t to_stride) {
  const int64_t padded = RoundUp(columns, kFloats);
  for (int64_t row = 0; row < rows; ++row, from += row_stride, to += to_stride) {
    int64_t i = 0;
    for (; column_stride == 1 && i + kFloats <= columns; i += kFloats) Store(to + i, Load<Floats>(from + i));
    if (columns < padded) Store(to + padded - kFloats, Floats{});
    for (; i < columns; ++i) to[i] = from[i * column_stride];
  }
}

void Scale(const float* from, const float* factors, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; ++row, from += columns, to += columns) {
    int64_t i = 0;
    for (; i + kFloats <= columns; i += kFloats) Store(to + i, Load<Floats>(from + i) * Load<Floats>(factors + i));
    for (; i < columns; ++i) to[i] = from[i] * factors[i];
  }
}

void Add(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kFloats <= count; i += kFloats) Store(to + i, Load<Floats>(to + i) + Load<Floats>(from + i));
  for (; i < count; ++i) to[i] += from[i];
}
