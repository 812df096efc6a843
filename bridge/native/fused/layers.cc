// The ops Layer and DepthwiseLayer: convolutions with frozen weights, and the steps around them, in one pass.
//
// translators/conv/layers.py packs the weights, and writes the attribute "layer".
#include "bands.h"
#include "instructions.h"

namespace fused {
namespace {

constexpr int64_t kEnoughTasks = 12;
constexpr int64_t kTileRows = 24;         // A multiple of the rows of every tile.
constexpr int64_t kReadingRows = 8;       // Reading the weights costs as much as this many pixels.
constexpr int64_t kTaskWork = 400'000;    // Multiplications. Fewer are not worth another thread.
constexpr int64_t kCachedFloats = 32768;  // For the second-level cache: of weights, or of a padded image.

// Weights come as `count` matrices, each `width` columns wide. The last is padded with zeros.
struct Panels {
  int64_t columns, width, count = CeilDiv(columns, width);

  int64_t Columns(int64_t panel) const { return std::min(width, columns - panel * width); }
};

int64_t ReadWidth(Numbers& numbers) {
  const int64_t width = numbers.NextBelow(1024);
  Require(width && width % 16 == 0, "a panel is no whole number of vectors wide");
  return width;
}

Activation ReadActivation(Numbers& numbers) {
  const auto curve = static_cast<Activation::Curve>(numbers.NextBelow(Activation::kCurves));
  return {curve, static_cast<float>(numbers.NextReal()), static_cast<float>(numbers.NextReal())};
}

// Inputs: the image, the weights and the bias; then, if it has them, a factor for each image and channel, and a term
// for each element of the result.
class Layer : public WindowKernel {
 public:
  explicit Layer(const OrtKernelInfo* info) : WindowKernel(info) {
    Numbers numbers(info, "layer");
    width_ = ReadWidth(numbers), gated_ = numbers.NextBelow(2), adds_ = numbers.NextBelow(2);
    activation_ = ReadActivation(numbers);
  }

  void Compute(const Call& call) const override {
    const Window w = Resolve(call);
    const Panels panels{w.filters, width_};
    const int64_t depth = w.taps() * w.channels, line = w.across.count * w.filters;
    const float *weights = Input(call, 1, {panels.count, depth, width_}), *bias = Input(call, 2, {w.filters});
    const float* gate = gated_ ? Input(call, 3, {w.batch, w.channels}) : nullptr;
    const float* added = adds_ ? Input(call, 3 + gated_, w.result_shape()) : nullptr;
    float* result = Output(call, w.result_shape());

    // Weights that do not stay in the cache are read once for each band, so those bands are larger.
    const Slide down = Forward(w.down), across = Forward(w.across);
    const int64_t fewest = depth * w.filters > kCachedFloats ? 200 : 96;
    const Bands bands(Input(call, 0, w.image_shape()), w.batch, w.channels, down, across, fewest);
    Require(!gate || (w.taps() == 1 && w.down.stride * w.across.stride == 1 && !bands.scratch_size() &&
                      w.across.count == w.across.size && w.down.count == w.down.size),
            "only a pointwise layer has a gate");
    const int64_t joined = across.adjacent() && w.channels < 128 ? w.across.kernel : 1, run = joined * w.channels;
    const auto windows = bands.Windows(), taps = bands.Taps(joined);
    const auto places = bands.Places(w.down.count * line, line, w.filters);
    const auto parts = Parts(taps.size(), run);

    // A task has some panels, and some pixels of one band. No sum depends on that division.
    const int64_t pixels = bands.pixels(bands[0]);
    const int64_t work = (pixels + kReadingRows) * depth * w.filters;
    const int64_t wanted = std::min(CeilDiv(kEnoughTasks, bands.count()), CeilDiv(work, kTaskWork));
    const bool by_pixels = gate && pixels >= 4 * kTileRows;  // Or each share would apply the gate again.
    const int64_t shares = by_pixels ? 1 : std::min(panels.count, wanted), cuts = wanted / shares;
    const int64_t piece = RoundUp(CeilDiv(pixels, cuts > 1 ? cuts / 2 * 2 : 1) - 1, kTileRows);
    const int64_t pieces = piece ? CeilDiv(pixels - 1, piece) : 1;  // The last may have one more pixel.

    call.InParallel(bands.count() * shares * pieces, [&](int64_t task) {
      const Band band = bands[task / pieces / shares];
      const int64_t share = task / pieces % shares, place = (band.image * w.down.count + band.row) * line;
      const int64_t first = task % pieces * piece;
      const int64_t end = std::min(bands.pixels(band), task % pieces + 1 < pieces ? first + piece : pixels);
      if (first >= end) return;
      const Scratch scratch(gate ? pixels * w.channels : bands.scratch_size());
      const float* source = bands.Read(band, scratch.get());
      if (gate) {
        const int64_t size = band.rows * w.across.count;
        for (int64_t at = first, stop; at < end; at = stop) {
          stop = std::min(end, (at / size + 1) * size);
          ChosenInstructions().scale(source + at * w.channels, gate + (band.image + at / size) * w.channels, stop - at,
                                     w.channels, scratch.get() + at * w.channels);
        }
        source = scratch.get();
      }
      for (int64_t panel = panels.count * share / shares; panel < panels.count * (share + 1) / shares; ++panel) {
        const int64_t column = panel * width_;
        const float* b = weights + column * depth;
        for (const Part& part : parts) {
          Product p{source + part.offset, b, &part == &parts.front() ? bias + column : nullptr, result + place + column,
                    &windows[first], &places[first], &taps[part.tap], end - first, panels.Columns(panel),
                    part.taps, part.run, 1, width_};
          p.next_b = b += part.taps * part.run * width_;
          if (&part == &parts.back()) p.added = added ? added + place + column : nullptr, p.activation = &activation_;
          ChosenInstructions().multiply(p);
        }
      }
    });
  }

 private:
  // Rows of a panel that fit the cache together: those of some whole taps, or some of one tap's.
  struct Part {
    int64_t tap, taps, offset, run;
  };

  std::vector<Part> Parts(int64_t taps, int64_t run) const {
    const int64_t most = kCachedFloats / width_, at_once = std::max<int64_t>(most / run, 1);
    const int64_t length = CeilDiv(run, CeilDiv(run, most));
    std::vector<Part> parts;
    for (int64_t tap = 0; tap < taps; tap += at_once) {
      for (int64_t offset = 0; offset < run; offset += length) {
        parts.push_back({tap, std::min(at_once, taps - tap), offset, std::min(length, run - offset)});
      }
    }
    return parts;
  }

  int64_t width_;
  bool gated_, adds_;
  Activation activation_;
};

// Inputs: the image, the weights and the bias; then, if a pointwise layer comes first, its weights and bias. Each task
// computes that layer for one panel of channels and some rows, so its result never leaves the cache.
class DepthwiseLayer : public WindowKernel {
 public:
  explicit DepthwiseLayer(const OrtKernelInfo* info) : WindowKernel(info) {
    Numbers numbers(info, "layer");
    width_ = ReadWidth(numbers), activation_ = ReadActivation(numbers);
    if (!numbers.done()) first_inputs_ = numbers.NextBelow(1 << 24), first_activation_ = ReadActivation(numbers);
  }

  void Compute(const Call& call) const override {
    const Window w = Resolve(call);
    Require(w.depthwise, "the layer is not depthwise");
    const Panels panels{w.channels, width_};
    const int64_t inputs = first_inputs_ ? first_inputs_ : w.channels;
    const float* image = Input(call, 0, {w.batch, w.down.size, w.across.size, inputs});
    const float *weights = Input(call, 1, {panels.count, w.taps(), width_}), *bias = Input(call, 2, {w.channels});
    const float* first_weights = first_inputs_ ? Input(call, 3, {panels.count, inputs, width_}) : nullptr;
    const float* first_bias = first_inputs_ ? Input(call, 4, {w.channels}) : nullptr;
    float* result = Output(call, w.result_shape());

    // A task's padded image has lines of `line` floats, of which those from `left` to `right` are not padding.
    const Slide down = Forward(w.down), across = Forward(w.across);
    const int64_t left = w.across.before * width_, right = left + w.across.size * width_;
    const int64_t line = std::max(across.span(across.count) * width_, right);
    const int64_t room = std::max<int64_t>((kCachedFloats / line - down.span(1)) / down.step + 1, 2 * down.span(1));
    const int64_t rows = CeilDiv(down.count, CeilDiv(down.count, room)), bands = CeilDiv(down.count, rows);
    const auto sources = Grid(down.span(rows), w.across.size * inputs, w.across.size, inputs);
    const auto padded = Grid(down.span(rows), line, w.across.size, width_);
    const auto windows = Grid(rows, down.step * line, across.count, across.step * width_);
    const auto places = Grid(rows, across.count * w.channels, across.count, w.channels);
    const auto taps = Grid(w.down.kernel, w.down.dilation * line, w.across.kernel, w.across.dilation * width_);

    call.InParallel(w.batch * bands * panels.count, [&](int64_t task) {
      const int64_t panel = task % panels.count, column = panel * width_, columns = panels.Columns(panel);
      const int64_t n = task / panels.count / bands, row = task / panels.count % bands * rows;
      const int64_t count = std::min(rows, down.count - row), lines = down.span(count);
      const int64_t top = row * down.step - w.down.before, begin = std::clamp<int64_t>(-top, 0, lines);
      const int64_t end = std::clamp(w.down.size - top, begin, lines), zero = 0;
      const Scratch scratch(lines * line);
      float* const held = scratch.get();
      for (int64_t y = 0; y < lines; ++y) {
        std::fill_n(held + y * line, y >= begin && y < end ? left : right, 0.f);
        std::fill_n(held + y * line + right, line - right, 0.f);
      }
      const float* from = begin < end ? image + (n * w.down.size + top + begin) * w.across.size * inputs : image;
      if (first_inputs_ && begin < end) {
        const float* b = first_weights + column * inputs;
        ChosenInstructions().multiply({from, b, first_bias + column, held + begin * line + left, sources.data(),
                                       padded.data(), &zero, (end - begin) * w.across.size, columns, 1, inputs, 1, width_,
                                       nullptr, &first_activation_, b + width_ * inputs});
      }
      for (int64_t y = begin; !first_inputs_ && y < end; ++y, from += w.across.size * inputs) {
        ChosenInstructions().pack(from + column, w.across.size, columns, inputs, 1, held + y * line + left, width_);
      }
      float* to = result + (n * down.count + row) * across.count * w.channels + column;
      ChosenInstructions().multiply_channels({held, weights + column * w.taps(), bias + column, to, windows.data(),
                                              places.data(), taps.data(), count * across.count, columns, w.taps(), 1, 1,
                                              width_, nullptr, &activation_});
    });
  }

 private:
  static std::vector<int64_t> Grid(int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride) {
    std::vector<int64_t> places(rows * columns);
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; ++x) places[y * columns + x] = y * row_stride + x * column_stride;
    }
    return places;
  }

  int64_t width_, first_inputs_ = 0;
  Activation activation_, first_activation_;
};

}  // namespace

std::unique_ptr<Kernel> NewLayer(const OrtKernelInfo* info) { return std::make_unique<Layer>(info); }
std::unique_ptr<Kernel> NewDepthwiseLayer(const OrtKernelInfo* info) { return std::make_unique<DepthwiseLayer>(info); }

}  // namespace fused
