// Runs the steps of the op Tiny.

template <typename T, size_t... kLane>
TFBRIDGE_INLINE Vector<T> Pick(const T* cells, const int32_t* list, std::index_sequence<kLane...>) {
  return Vector<T>{cells[list[kLane]]...};
}

template <Code kCode, typename T>
TFBRIDGE_INLINE void RunTinyStep(const TinyStep& step, T* cells) {
  for (int i = 0; i < step.count; i += kLanes<T>) {
    const auto operand = [&](int list) __attribute__((always_inline)) {
      return Pick(cells, &step.cells[list * step.stride + i], std::make_index_sequence<kLanes<T>>());
    };
    Vector<T> x = operand(0);
    if constexpr (kCode < kCopy) {
      for (int term = 1; term < step.lists; ++term) x = Join<kCode>(x, operand(term));
    } else {
      x = Apply<kCode, T>(x, kCode < kAdd ? x : operand(1), kCode < kWhere ? x : operand(2));
    }
    Store(cells + step.first + i, x);
  }
}

template <typename T>
void RunTiny(const std::vector<TinyStep>& steps, T* cells) {
  for (const TinyStep& step : steps) {
    switch (step.code) {
#define X(code) case code: RunTinyStep<code>(step, cells); break;
      X(kTotal) X(kGreatest) X(kLeast) TFBRIDGE_ELEMENTWISE(X)
#undef X
      default: break;
    }
  }
}
