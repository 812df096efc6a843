// The inner loops of convolutions and pooling.

using Floats = Vector<float>;
constexpr int kFloats = kLanes<float>;
constexpr int kPanelVectors = kVectorRegisters / 8;

// Keeps kRows by kVectors sums in registers. Rows past the last one repeat it, and are not stored.
template <int kRows, int kVectors>
void MultiplyTile(const Product& p, int64_t first) {
  const int64_t count = std::min<int64_t>(kRows, p.rows - first), step = p.a_step;
  const float* rows[kRows];
  Floats sums[kRows][kVectors];
  TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
    const int64_t row = first + std::min<int64_t>(i, count - 1);
    rows[i] = p.a + p.a_rows[row];
    TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = Floats{};
      if (j * kFloats % 16 == 0) __builtin_prefetch(p.c + p.c_rows[row] + j * kFloats, 1);
    }
  }
  const float* b = p.b;
  for (int64_t segment = 0; segment < p.segment_count; ++segment) {
    int64_t at = p.segments[segment];
    for (const float* const end = b + p.run * kVectors * kFloats; b < end; b += kVectors * kFloats, at += step) {
      Floats right[kVectors];
      TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) right[j] = Load<Floats>(b + j * kFloats);
      TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
        const Floats left = Splat(rows[i][at]);
        TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] += left * right[j];
      }
    }
  }
  const int64_t rest = p.columns - (kVectors - 1) * kFloats;
  float* const c = p.c;
  const float* const start = p.start;
  Floats last[kRows];
  TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
    last[i] = sums[i][kVectors - 1];
    if (i >= count) continue;
    float* to = c + p.c_rows[first + i];
    const float* from = start ? start : to;
    TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) {
      if (j < kVectors - 1 || rest == kFloats) Store(to + j * kFloats, sums[i][j] + Load<Floats>(from + j * kFloats));
    }
  }
  for (int64_t i = 0; rest < kFloats && i < count; ++i) {
    float* to = c + p.c_rows[first + i] + (kVectors - 1) * kFloats;
    const float* from = start ? start + (kVectors - 1) * kFloats : to;
    for (int64_t lane = 0; lane < rest; ++lane) to[lane] = from[lane] + last[i][lane];
  }
}

template <int kVectors = kPanelVectors>
void Multiply(const Product& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kFloats) return Multiply<kVectors - 1>(p);
  }
  constexpr int kRows = std::min(8, kVectorRegisters * 3 / 4 / kVectors);
  int64_t row = 0;
  for (; row + kRows / 2 < p.rows; row += kRows) MultiplyTile<kRows, kVectors>(p, row);
  if (row < p.rows) MultiplyTile<kRows / 2, kVectors>(p, row);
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
        p.c[p.c_rows[first + i] + column] = p.start[column] + JoinLanes<kTotal, float, kVectorBytes>(sums[i]);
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
  static TFBRIDGE_INLINE void At(int64_t channel, const Product& p, const float* const* rows, int64_t first) {
    X sums[kRows] = {};
    for (int64_t segment = 0; segment < p.segment_count; ++segment) {
      const X right = Load<X>(p.b + segment * p.columns + channel);
      const int64_t at = p.segments[segment] + channel;
      TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) sums[i] += Load<X>(rows[i] + at) * right;
    }
    TFBRIDGE_UNROLLED for (int i = 0; i < kRows; ++i) {
      if (first + i >= p.rows) break;
      float* to = p.c + p.c_rows[first + i] + channel;
      Store(to, sums[i] + Load<X>(p.start ? p.start + channel : to));
    }
  }
};

// The product for each channel alone, with `b` unpadded:
//   c[c_rows[i] + j] = start[j] + sum over s of a[a_rows[i] + segments[s] + j] * b[s][j]
void MultiplyChannels(const Product& p) {
  for (int64_t first = 0; first < p.rows; first += ChannelTile::kRows) {
    const float* rows[ChannelTile::kRows];
    for (int i = 0; i < ChannelTile::kRows; ++i) rows[i] = p.a + p.a_rows[std::min(first + i, p.rows - 1)];
    OverChannels<ChannelTile>(p.columns, p, +rows, first);
  }
}

// The part of one window that lies in the image.
struct Patch {
  int64_t start, rows, columns, row_stride, column_stride, result;
};

struct PatchMaximum {
  template <typename X>
  static TFBRIDGE_INLINE void At(int64_t channel, const Pooling& p, const Patch& patch) {
    const float* from = p.image + patch.start + channel;
    X best = Load<X>(from), place = {}, here = {};
    for (int64_t y = 0; y < patch.rows; ++y) {
      for (int64_t x = 0; x < patch.columns; ++x, here += 1) {
        const X value = Load<X>(from + y * patch.row_stride + x * patch.column_stride);
        place = value > best ? here : place;
        best = value > best ? value : best;
      }
    }
    if (!p.gradient) return Store(p.result + patch.result + channel, best);
    const X gradient = Load<X>(p.gradient + patch.result + channel);
    here = X{};
    for (int64_t y = 0; y < patch.rows; ++y) {
      for (int64_t x = 0; x < patch.columns; ++x, here += 1) {
        float* to = p.result + patch.start + channel + y * patch.row_stride + x * patch.column_stride;
        Store(to, Load<X>(to) + (place == here ? gradient : X{}));
      }
    }
  }
};

void PoolMaxima(const Pooling pooling) {
  const Axis down = pooling.window.down, across = pooling.window.across;
  const int64_t channels = pooling.window.channels, line = across.size * channels;
  int64_t cleared = 0;  // Rows of a gradient are cleared just before they are added to, while they are in the cache.
  for (int64_t y = 0; y < down.count; ++y) {
    const int64_t top = y * down.stride - down.before, bottom = std::min(top + down.kernel, down.size);
    if (pooling.gradient) {
      const int64_t needed = y + 1 == down.count ? down.size : bottom;
      std::memset(pooling.result + cleared * line, 0, (needed - cleared) * line * sizeof(float));
      cleared = needed;
    }
    for (int64_t x = 0; x < across.count; ++x) {
      const int64_t left = x * across.stride - across.before, right = std::min(left + across.kernel, across.size);
      const int64_t row = std::max<int64_t>(top, 0), column = std::max<int64_t>(left, 0);
      const int64_t start = row * line + column * channels, result = (y * across.count + x) * channels;
      OverChannels<PatchMaximum>(channels, pooling, Patch{start, bottom - row, right - column, line, channels, result});
    }
  }
}

// Copies a matrix into rows that are padded with zeros to whole vectors.
void Pack(const float* from, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride, float* to) {
  const int64_t padded = RoundUp(columns, kFloats);
  for (int64_t row = 0; row < rows; ++row, from += row_stride, to += padded) {
    int64_t i = 0;
    for (; column_stride == 1 && i + kFloats <= columns; i += kFloats) Store(to + i, Load<Floats>(from + i));
    if (columns < padded) Store(to + padded - kFloats, Floats{});
    for (; i < columns; ++i) to[i] = from[i * column_stride];
  }
}

void Add(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kFloats <= count; i += kFloats) Store(to + i, Load<Floats>(to + i) + Load<Floats>(from + i));
  for (; i < count; ++i) to[i] += from[i];
}
