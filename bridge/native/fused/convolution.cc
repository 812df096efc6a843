// The ops DirectConv, DirectConvInputGradient and DirectConvFilterGradient.
//
// Each is a matrix product that reads the image where it lies, so nothing is transposed or unfolded. The work is cut by
// the sizes alone, so results do not depend on the number of threads.
#include "bands.h"
#include "instructions.h"

namespace fused {
namespace {

constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kCachedFloats = 32768;     // Of a right operand, for it to stay in the second-level cache.
constexpr int64_t kPartialFloats = 1 << 19;  // For all the partial sums of a filter's gradient.

// The columns of a product are cut into panels that fit the registers.
struct Panels {
  int64_t columns, lanes = ChosenInstructions().lanes;
  int64_t count = CeilDiv(columns, ChosenInstructions().panel), width = RoundUp(CeilDiv(columns, count), lanes);

  int64_t Columns(int64_t panel) const { return std::min(width, columns - panel * width); }
  int64_t Stride(int64_t panel) const { return RoundUp(Columns(panel), lanes); }

  // Copies one panel of a matrix, and pads its rows.
  void Pack(int64_t panel, const float* from, int64_t rows, int64_t row_stride, int64_t column_stride,
            float* to) const {
    ChosenInstructions().pack(from + panel * width * column_stride, rows, Columns(panel), row_stride, column_stride,
                              to, Stride(panel));
  }
};

// A convolution, or one phase of the gradient for its input.
struct Pass {
  const Window& window;
  bool backward;
  Slide down, across;
  const float *source, *filter, *bias;
  float* result;
  int64_t image_stride, row_stride, column_stride;  // In `result`.

  int64_t inputs() const { return backward ? window.filters : window.channels; }
  int64_t outputs() const { return backward ? window.channels : window.filters; }
  int64_t input_stride() const { return backward ? 1 : window.filters; }  // In the matrix of a tap.
  int64_t output_stride() const { return backward ? window.filters : 1; }
  float* Result(const Band& band) const { return result + band.image * image_stride + band.row * row_stride; }

  // The filter's matrix or vector for each tap of the sweeps.
  std::vector<const float*> Filters() const {
    const int64_t size = window.filters * (window.depthwise ? 1 : window.channels);
    std::vector<const float*> found;
    for (const int64_t y : down.taps) {
      for (const int64_t x : across.taps) found.push_back(filter + (y * window.across.kernel + x) * size);
    }
    return found;
  }
};

// For the passes whose whole filter is small: each band is one product.
template <typename Multiply>
void RunUnpacked(const Call& call, const Pass& pass, const std::vector<float>& filter, Multiply multiply) {
  const Bands bands(pass.source, pass.window.batch, pass.inputs(), pass.down, pass.across);
  const auto windows = bands.Windows(), taps = bands.Taps();
  const auto places = bands.Places(pass.image_stride, pass.row_stride, pass.column_stride);
  call.InParallel(bands.count(), [&](int64_t index) {
    const Band band = bands[index];
    const Scratch scratch(bands.scratch_size());
    multiply({bands.Read(band, scratch.get()), filter.data(), pass.bias, pass.Result(band), windows.data(),
              places.data(), taps.data(), bands.pixels(band), pass.outputs(), static_cast<int64_t>(taps.size()),
              pass.inputs(), 1, pass.outputs()});
  });
}

void RunDepthwise(const Call& call, const Pass& pass) {
  std::vector<float> filter;
  for (const float* each : pass.Filters()) filter.insert(filter.end(), each, each + pass.inputs());
  RunUnpacked(call, pass, filter, ChosenInstructions().multiply_channels);
}

void RunNarrow(const Call& call, const Pass& pass) {
  std::vector<float> filter;
  for (int64_t output = 0; output < pass.outputs(); ++output) {
    for (const float* each : pass.Filters()) {
      for (int64_t input = 0; input < pass.inputs(); ++input) {
        filter.push_back(each[input * pass.input_stride() + output * pass.output_stride()]);
      }
    }
  }
  RunUnpacked(call, pass, filter, ChosenInstructions().multiply_narrow);
}

void Run(const Call& call, const Pass& pass) {
  const int64_t inputs = pass.inputs(), lanes = ChosenInstructions().lanes;
  if (pass.window.depthwise) return RunDepthwise(call, pass);
  if (2 * pass.outputs() < lanes && inputs % lanes == 0) return RunNarrow(call, pass);
  const Panels panels{pass.outputs()};
  const auto filters = pass.Filters();
  const int64_t depth = filters.size() * inputs;
  const Scratch packed(panels.count * panels.width * depth);
  const auto panel_of = [&](int64_t panel) { return packed.get() + panel * panels.width * depth; };
  call.InParallel(panels.count, [&](int64_t panel) {
    for (size_t tap = 0; tap < filters.size(); ++tap) {
      float* to = panel_of(panel) + tap * inputs * panels.Stride(panel);
      panels.Pack(panel, filters[tap], inputs, pass.input_stride(), pass.output_stride(), to);
    }
  });

  const Bands bands(pass.source, pass.window.batch, inputs, pass.down, pass.across);
  const int64_t joined = pass.across.adjacent() && inputs < 128 ? pass.across.taps.size() : 1, run = joined * inputs;
  const auto windows = bands.Windows(), segments = bands.Taps(joined);
  const auto places = bands.Places(pass.image_stride, pass.row_stride, pass.column_stride);
  const int64_t total = segments.size(), at_once = CeilDiv(kCachedFloats, run * panels.width);
  const int64_t shares = std::min(panels.count, CeilDiv(kEnoughTasks, bands.count()));
  call.InParallel(bands.count() * shares, [&](int64_t task) {
    const Band band = bands[task / shares];
    const Scratch scratch(bands.scratch_size());
    const float* source = bands.Read(band, scratch.get());
    for (int64_t panel = task % shares; panel < panels.count; panel += shares) {
      for (int64_t done = 0; done < total || !done; done += at_once) {
        ChosenInstructions().multiply({source, panel_of(panel) + done * run * panels.Stride(panel),
                                       done ? nullptr : pass.bias + panel * panels.width,
                                       pass.Result(band) + panel * panels.width, windows.data(), places.data(),
                                       segments.data() + done, bands.pixels(band), panels.Columns(panel),
                                       std::min(at_once, total - done), run, 1, panels.Stride(panel)});
      }
    }
  });
}

// Inputs: the image, the filter and a bias.
struct Conv : WindowKernel {
  using WindowKernel::WindowKernel;

  void Compute(const Call& call) const override {
    const Window w = Resolve(call);
    const int64_t line = w.across.count * w.filters;
    Run(call, {w, false, Forward(w.down), Forward(w.across), Input(call, 0, w.image_shape()),
               Input(call, 1, w.filter_shape()), Input(call, 2, {w.filters}), Output(call, w.result_shape()),
               w.down.count * line, line, w.filters});
  }
};

// Inputs: the result's gradient, the filter, and a bias for where it serves as a transposed convolution.
struct InputGradient : WindowKernel {
  using WindowKernel::WindowKernel;

  void Compute(const Call& call) const override {
    const Window w = Resolve(call);
    const float *gradient = Input(call, 0, w.result_shape()), *filter = Input(call, 1, w.filter_shape());
    const float* bias = Input(call, 2, {w.channels});
    float* result = Output(call, w.image_shape());
    const int64_t line = w.across.size * w.channels;
    for (int64_t y = 0; y < std::min(w.down.stride, w.down.size); ++y) {
      for (int64_t x = 0; x < std::min(w.across.stride, w.across.size); ++x) {
        Run(call, {w, true, Backward(w.down, y), Backward(w.across, x), gradient, filter, bias,
                   result + y * line + x * w.channels, w.down.size * line, w.down.stride * line,
                   w.across.stride * w.channels});
      }
    }
  }
};

// Inputs: the image and the result's gradient. Each task sums some bands, for some of the filter's rows.
struct FilterGradient : WindowKernel {
  using WindowKernel::WindowKernel;

  void Compute(const Call& call) const override {
    const Window w = Resolve(call);
    const Slide down = Forward(w.down), across = Forward(w.across);
    const Bands bands(Input(call, 0, w.image_shape()), w.batch, w.channels, down, across);
    const float* gradient = Input(call, 1, w.result_shape());
    float* result = Output(call, w.filter_shape());

    std::vector<int64_t> sources, places;
    for (const int64_t tap : bands.Taps()) {
      for (int64_t channel = 0; channel < (w.depthwise ? 1 : w.channels); ++channel) {
        places.push_back(sources.size() * w.filters);
        sources.push_back(tap + channel);
      }
    }
    const auto segments = bands.Windows(w.depthwise ? 1 : across.count);
    const int64_t rows = sources.size(), size = rows * w.filters;
    const int64_t parts = std::clamp<int64_t>(kPartialFloats / size, 1, std::min(kEnoughTasks, bands.count()));
    const int64_t share = RoundUp(std::max<int64_t>(CeilDiv(rows, CeilDiv(kEnoughTasks / 2, parts)), 96), 24);
    const int64_t shares = CeilDiv(rows, share);
    const Scratch partials((parts - 1) * size);
    const Panels panels{w.filters};

    call.InParallel(parts * shares, [&](int64_t task) {
      const int64_t part = task / shares, first = task % shares * share, count = std::min(share, rows - first);
      float* sums = part ? partials.get() + (part - 1) * size : result;
      std::fill_n(sums + first * w.filters, count * w.filters, 0.f);
      const Scratch scratch(bands.scratch_size()), packed(bands.pixels(bands[0]) * panels.width);
      for (int64_t index = bands.count() * part / parts; index < bands.count() * (part + 1) / parts; ++index) {
        const Band band = bands[index];
        const int64_t pixels = bands.pixels(band);
        const float* right = gradient + (band.image * down.count + band.row) * across.count * w.filters;
        Product p{bands.Read(band, scratch.get()),
                  right,
                  nullptr,
                  sums,
                  &sources[first],
                  &places[first],
                  segments.data(),
                  count,
                  w.filters,
                  pixels};
        if (w.depthwise) {
          p.b_stride = w.filters;
          ChosenInstructions().multiply_channels(p);
          continue;
        }
        p.segment_count = pixels / across.count, p.run = across.count, p.a_step = across.step * w.channels;
        for (int64_t panel = 0; panel < panels.count; ++panel, p.c += panels.width) {
          if (w.filters != panels.width)
            panels.Pack(panel, right, pixels, w.filters, 1, packed.get()), p.b = packed.get();
          p.columns = panels.Columns(panel), p.b_stride = panels.Stride(panel);
          ChosenInstructions().multiply(p);
        }
      }
    });
    for (int64_t part = 1; part < parts; ++part)
      ChosenInstructions().add(partials.get() + (part - 1) * size, size, result);
  }
};

}  // namespace

std::unique_ptr<Kernel> NewConv(const OrtKernelInfo* info) { return std::make_unique<Conv>(info); }
std::unique_ptr<Kernel> NewInputGradient(const OrtKernelInfo* info) { return std::make_unique<InputGradient>(info); }
std::unique_ptr<Kernel> NewFilterGradient(const OrtKernelInfo* info) { return std::make_unique<FilterGradient>(info); }

}  // namespace fused
