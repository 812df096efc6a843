// The inner loops of recurrent cells, for one sequence. `sums` has `width` numbers for each gate, in ONNX's order.

// A product of one row, whose columns are a multiple of 16. Each sum is split, or every step would wait for the last.
void MultiplyRow(const Product& p) {
  constexpr int kVectors = 16 / kFloats, kParts = 8 / kVectors;
  for (int64_t column = 0; column < p.columns; column += 16) {
    Floats sums[kParts][kVectors] = {};
    const float* b = p.b + column;
    const auto add = [&](Floats(&part)[kVectors], float left) __attribute__((always_inline)) {
      TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) part[j] += left * Load<Floats>(b + j * kFloats);
      b += p.b_stride;
    };
    int64_t k = 0;
    for (; k + kParts <= p.run; k += kParts) {
      TFBRIDGE_UNROLLED for (int i = 0; i < kParts; ++i) add(sums[i], p.a[k + i]);
    }
    for (; k < p.run; ++k) add(sums[0], p.a[k]);
    TFBRIDGE_UNROLLED for (int j = 0; j < kVectors; ++j) {
      const int64_t at = column + j * kFloats;
      Floats total = Load<Floats>(p.start + at);
      TFBRIDGE_UNROLLED for (int i = 0; i < kParts; ++i) total += sums[i][j];
      Store(p.c + at, p.added ? total + Load<Floats>(p.added + at) : total);
    }
  }
}

void LstmGates(const float* sums, int64_t width, float* hidden, float* cell) {
  for (int64_t at = 0; at < width; at += kFloats) {
    Floats gates[] = {Load<Floats>(sums + at), Load<Floats>(sums + width + at), Load<Floats>(sums + 2 * width + at)};
    Math<float>::Sigmoid<false>(gates);
    const auto [input, output, forget] = gates;
    Store(cell + at, forget * Load<Floats>(cell + at) + input * Math<float>::Tanh(Load<Floats>(sums + 3 * width + at)));
    Store(hidden + at, output);
  }
  // In a loop of its own, since the steps of one long chain would wait for each other.
  for (int64_t at = 0; at < width; at += kFloats) {
    Store(hidden + at, Load<Floats>(hidden + at) * Math<float>::Tanh(Load<Floats>(cell + at)));
  }
}

// `to = x * reset gate + added`, which may be null.
void GruReset(const float* sums, int64_t width, const float* x, const float* added, float* to) {
  for (int64_t at = 0; at < width; at += kFloats) {
    Floats reset[] = {Load<Floats>(sums + width + at)};
    Math<float>::Sigmoid<false>(reset);
    Store(to + at, reset[0] * Load<Floats>(x + at) + (added ? Load<Floats>(added + at) : Floats{}));
  }
}

// The update gate's complement is a sigmoid too, because a cell may be written with either.
void GruUpdate(const float* sums, int64_t width, float* hidden) {
  for (int64_t at = 0; at < width; at += kFloats) {
    Floats shares[] = {Load<Floats>(sums + at), -Load<Floats>(sums + at)};
    Math<float>::Sigmoid<false>(shares);
    const Floats candidate = Math<float>::Tanh(Load<Floats>(sums + 2 * width + at));
    Store(hidden + at, shares[0] * Load<Floats>(hidden + at) + shares[1] * candidate);
  }
}
