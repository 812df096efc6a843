// The inner loops of max pooling.

// The part of one window that lies in the image.
struct Patch {
  int64_t start, rows, columns, row_stride, column_stride, result;
};

// As in TensorFlow, a NaN never wins. A window with nothing else gives -inf.
struct PatchMaximum {
  template <typename X>
  static TFBRIDGE_INLINE void At(int64_t channel, const Pooling& p, const Patch& patch) {
    const float* from = p.image + patch.start + channel;
    X best = X{} - std::numeric_limits<float>::infinity(), place = {}, here = {};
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
