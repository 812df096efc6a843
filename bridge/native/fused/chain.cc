// Reads a chain's program, cuts its grid into tasks, and joins their partial results.
#include <cmath>

#include "instructions.h"

namespace fused {
namespace {

constexpr int64_t kTaskWork = 100'000;  // Elements times steps. Less is not worth another thread.
constexpr int64_t kMostTasks = 32, kEnoughTasks = 8;
constexpr int64_t kLanes = 16;            // A multiple of every vector's length.
constexpr int64_t kShortReduction = 128;  // Up to this many blocks are added up in the result's own type.

// The number of elements from a tensor's start to the last that the port touches.
int64_t Reach(const Plan& plan, const Port& port) {
  int64_t last = port.offset;
  for (int axis = 0; axis < plan.rank; ++axis) last += (plan.sizes[axis] - 1) * port.strides[axis];
  return port.period ? RoundUp(last + 1, port.period) : last + 1;
}

int64_t BlockSize(const Plan& plan, int axis) {
  return axis == plan.rank - 1 ? plan.columns : axis == plan.rank - 2 ? plan.rows : 1;
}

double Join(Code code, double x, double y) {
  return code == kTotal ? x + y : std::isnan(x) || (code == kGreatest ? x > y : x < y) ? x : y;
}

class Chain : public Kernel {
 public:
  explicit Chain(const OrtKernelInfo* info) : symbols_(info) {
    Numbers grid(info, "grid");
    type_ = static_cast<Type>(grid.Next());
    Require(type_ == kFloat || type_ == kDouble, "a chain computes in float32 or float64");
    int& rank = layout_.plan.rank;
    for (rank = 0; !grid.done() && rank < kMaxRank; ++rank) layout_.plan.sizes[rank] = symbols_.NextSize(grid);
    Require(rank >= 2 && grid.done(), "a chain's grid has too few or too many axes");
    for (Numbers shapes(info, "shapes"); !shapes.done();) {
      for (int64_t& size : layout_.shapes.emplace_back(shapes.NextBelow(256))) size = symbols_.NextSize(shapes);
    }
    for (Numbers ports(info, "ports"); !ports.done();) {
      Port& port = layout_.plan.ports.emplace_back();
      port.tensor = ports.NextBelow(kMaxPorts);
      port.type = static_cast<Type>(ports.NextBelow(kDouble + 1));
      for (int64_t* size : {&port.offset, &port.period, &port.shift}) *size = symbols_.NextSize(ports);
      for (int axis = 0; axis < rank; ++axis) port.strides[axis] = symbols_.NextSize(ports);
    }
    Require(layout_.plan.ports.size() <= kMaxPorts, "a chain has too many ports");
    for (Numbers steps(info, "steps"); !steps.done();) steps_.push_back(ReadStep(steps));
    if (symbols_.empty()) Arrange(layout_);
  }

  void Compute(const Call& call) const override {
    if (symbols_.empty()) return Run(call, layout_);
    Layout layout = layout_;
    const auto resolve = symbols_.Resolver(call);
    std::for_each_n(layout.plan.sizes, layout.plan.rank, resolve);
    for (auto& shape : layout.shapes) std::for_each(shape.begin(), shape.end(), resolve);
    for (Port& port : layout.plan.ports) {
      for (int64_t* size : {&port.offset, &port.period, &port.shift}) resolve(*size);
      std::for_each_n(port.strides, layout.plan.rank, resolve);
    }
    Arrange(layout);
    Run(call, layout);
  }

 private:
  // All that depends on the sizes.
  struct Layout {
    Plan plan;
    std::vector<std::vector<int64_t>> shapes;  // Of the outputs.
    std::vector<int64_t> reaches;              // Of the ports.
    std::vector<Step> long_reductions;
  };

  Step ReadStep(Numbers& numbers) {
    Step step{static_cast<Code>(numbers.NextBelow(kCodes))};
    step.result = numbers.NextBelow(kMaxRegisters);
    for (int& operand : step.operands) operand = numbers.NextBelow(kMaxRegisters);
    if (step.code == kConstant) {
      step.constant = numbers.NextReal();
      step.port = -1;
      return step;
    }
    step.port = numbers.NextBelow(layout_.plan.ports.size() + 1) - 1;
    Require(step.port < 0 || loaded_.size() + stored_.size() < kMaxPorts, "a chain has too many ports");
    if (step.port < 0) {
      Require(!step.loads() && !step.reduces(), "a step needs a port");
    } else if (step.loads()) {
      loaded_.push_back(step.port);
    } else {
      const Port& port = layout_.plan.ports[step.port];
      Require(port.tensor < static_cast<int>(layout_.shapes.size()), "a port names no output");
      Require(port.type == type_ || (port.type == kBool && !step.reduces()), "an output has another type");
      stored_.push_back(step.port);
    }
    return step;
  }

  void Arrange(Layout& layout) const {
    Plan& plan = layout.plan;
    Require(!std::count(plan.sizes, plan.sizes + plan.rank, 0), "a chain's grid is empty");
    for (const Port& port : plan.ports) layout.reaches.push_back(Reach(plan, port));
    for (const int port : stored_) {
      int64_t count = 1;
      for (const int64_t size : layout.shapes[plan.ports[port].tensor]) count *= size;
      Require(layout.reaches[port] <= count, "an output is too small");
    }
    ShapeBlocks(plan);
    Split(layout);
    for (const Step& step : steps_) {
      if (!step.reduces()) continue;
      const Port& port = plan.ports[step.port];
      int64_t blocks = 1;
      for (int axis = 0; axis < plan.rank; ++axis) {
        if (!port.strides[axis]) blocks *= CeilDiv(plan.sizes[axis], BlockSize(plan, axis));
      }
      if (blocks > kShortReduction || (plan.tasks > 1 && !port.strides[plan.split_axis])) {
        layout.long_reductions.push_back(step);
      }
    }
  }

  // Where it can, a block is a whole number of vectors: only then is it computed straight into an output.
  void ShapeBlocks(Plan& plan) const {
    const int64_t room = kBlockBytes / Bytes(type_), height = plan.sizes[plan.rank - 2],
                  width = plan.sizes[plan.rank - 1];
    plan.columns = std::min(width, RoundUp(CeilDiv(width, CeilDiv(width, room)), kLanes));
    plan.rows = plan.columns < width ? 1 : std::min(height, room / width);
    if (plan.rows == height) return;
    for (int64_t rows = plan.rows; 2 * rows > plan.rows; --rows) {
      if (rows * plan.columns % kLanes == 0) return void(plan.rows = rows);
    }
  }

  // Takes the outermost axis that gives enough tasks. One that a reduction runs along costs partial results.
  void Split(Layout& layout) const {
    Plan& plan = layout.plan;
    int64_t elements = 1;
    for (int axis = 0; axis < plan.rank; ++axis) elements *= plan.sizes[axis];
    const int64_t wanted = std::clamp<int64_t>(elements * steps_.size() / kTaskWork, 1, kMostTasks);
    plan.tasks = 0;
    for (int axis = 0; axis < plan.rank && plan.tasks < std::min(wanted, kEnoughTasks); ++axis) {
      int64_t partials = 1;
      for (const Step& step : steps_) {
        if (step.reduces() && !plan.ports[step.port].strides[axis]) partials += layout.reaches[step.port];
      }
      const int64_t block = BlockSize(plan, axis), most = std::clamp<int64_t>(elements / (32 * partials), 1, wanted);
      const int64_t size = RoundUp(CeilDiv(plan.sizes[axis], most), block), tasks = CeilDiv(plan.sizes[axis], size);
      if (tasks > plan.tasks) plan.split_axis = axis, plan.tasks = tasks, plan.task_size = size;
    }
  }

  void Run(const Call& call, const Layout& layout) const {
    const Plan& plan = layout.plan;
    Memory memory[kMaxPorts];
    for (const int index : loaded_) {
      const Port& port = plan.ports[index];
      int64_t bytes;
      void* elements = call.Input(port.tensor, layout.reaches[index] * Bytes(port.type), &bytes);
      memory[index] = {static_cast<char*>(elements), bytes / Bytes(port.type)};
    }
    for (const int index : stored_) {
      const int tensor = plan.ports[index].tensor;
      memory[index] = {static_cast<char*>(call.Output(tensor, layout.shapes[tensor])), layout.reaches[index]};
    }
    std::vector<std::vector<double>> partials;
    for (const Step& step : layout.long_reductions) {
      Memory& result = memory[step.port];
      const bool shared = plan.ports[step.port].strides[plan.split_axis];
      const double start = step.code == kTotal ? 0 : step.code == kGreatest ? -INFINITY : INFINITY;
      result.task_stride = shared ? 0 : RoundUp(result.count, kLanes) + kLanes;  // Tasks share no cache line.
      result.partials = partials.emplace_back(shared ? result.count : result.task_stride * plan.tasks, start).data();
    }
    const ChainRun run{steps_.data(), steps_.data() + steps_.size(), plan, memory};
    const auto loop = type_ == kFloat ? ChosenInstructions().float_chain : ChosenInstructions().double_chain;
    call.InParallel(plan.tasks, [&](int64_t task) { loop(run, task); });
    for (const Step& step : layout.long_reductions) Finish(step.code, memory[step.port], plan.tasks);
  }

  void Finish(Code code, const Memory& result, int64_t tasks) const {
    double* joined = result.partials;
    for (int64_t task = 1; result.task_stride && task < tasks; ++task) {
      const double* part = joined + task * result.task_stride;
      for (int64_t i = 0; i < result.count; ++i) joined[i] = Join(code, joined[i], part[i]);
    }
    if (type_ == kFloat) std::copy_n(joined, result.count, reinterpret_cast<float*>(result.elements));
    else std::copy_n(joined, result.count, reinterpret_cast<double*>(result.elements));
  }

  Symbols symbols_;
  Type type_;
  Layout layout_;
  std::vector<Step> steps_;
  std::vector<int> loaded_, stored_;  // Ports.
};

}  // namespace

std::unique_ptr<Kernel> NewChain(const OrtKernelInfo* info) { return std::make_unique<Chain>(info); }

}  // namespace fused
