// Runs one task of a chain: every step of the program on one block, then the next block.

template <typename T>
class ChainTask {
 public:
  static void Run(const ChainRun& run, int64_t task) { ChainTask(run, task).Walk(); }

 private:
  using V = Vector<T>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kStretch = 4 * kWidth;  // What one turn of a loop computes.
  static constexpr Type kType = sizeof(T) == 4 ? kFloat : kDouble;
  static constexpr int kRoom = kBlockBytes / sizeof(T) + kWidth;  // Loops run on to the end of a vector.

  // Where a register's block is now: in its own buffer, or in a tensor.
  struct Register {
    const T* elements;
    int64_t stride;       // From one stretch to the next. It is 0 if all elements are equal.
    int64_t loaded_from;  // The offset of a repeated load, which need not be made again.
    int64_t loaded_count;
  };

  ChainTask(const ChainRun& run, int64_t task) : run_(run), plan_(run.plan), task_(task), last_(plan_.rank - 1) {}

  void Walk() {
    int64_t begin[kMaxRank] = {}, end[kMaxRank] = {};
    for (int axis = 0; axis <= last_; ++axis) end[axis] = plan_.sizes[axis];
    begin[plan_.split_axis] = task_ * plan_.task_size;
    end[plan_.split_axis] = std::min(end[plan_.split_axis], (task_ + 1) * plan_.task_size);
    for (int axis = 0; axis <= last_; ++axis) at_[axis] = begin[axis];
    for (const Step* step = run_.begin; step < run_.end; ++step) {
      if (step->code == kLoadRepeated) registers_[step->result].loaded_from = -1;
      if (step->code == kConstant) Fill(step->result, step->constant);
    }
    for (int axis = last_; axis >= 0;) {
      rows_ = std::min(plan_.rows, end[last_ - 1] - at_[last_ - 1]);
      columns_ = std::min(plan_.columns, end[last_] - at_[last_]);
      count_ = rows_ * columns_;
      RunBlock();
      for (axis = last_; axis >= 0; --axis) {
        at_[axis] += axis == last_ ? columns_ : axis == last_ - 1 ? rows_ : 1;
        if (at_[axis] < end[axis]) break;
        at_[axis] = begin[axis];
      }
    }
  }

  void RunBlock() {
    wanted_ = fetched_ = 0;
    for (const Step* step = run_.begin; step < run_.end; ++step) {
      if (step->code >= kCopy) Compute(*step);
      else if (step->loads()) Read(*step);
      else if (step->code == kTotal) Reduce<kTotal>(*step);
      else if (step->code == kGreatest) Reduce<kGreatest>(*step);
      else if (step->code == kLeast) Reduce<kLeast>(*step);
    }
  }

  TFBRIDGE_INLINE int64_t Offset(const Port& port) const {
    int64_t offset = port.offset + at_[0] * port.strides[0] + at_[1] * port.strides[1];
    for (int axis = 2; axis <= last_; ++axis) offset += at_[axis] * port.strides[axis];
    return offset;
  }

  // Whether the block's elements are adjacent. An axis of one element may then have any stride, even 0.
  TFBRIDGE_INLINE bool IsDense(const Port& port) const {
    return (columns_ == 1 || port.strides[last_] == 1) && (rows_ == 1 || port.strides[last_ - 1] == columns_);
  }

  TFBRIDGE_INLINE void Fill(int index, T value) {
    TFBRIDGE_UNROLLED for (int i = 0; i < kStretch; i += kWidth) Store(buffers_[index] + i, Splat(value));
    registers_[index].elements = buffers_[index];
    registers_[index].stride = 0;
  }

  // Loading

  TFBRIDGE_INLINE void Read(const Step& step) {
    const Port& port = plan_.ports[step.port];
    const Memory& memory = run_.memory[step.port];
    const int64_t offset = Offset(port);
    Register& target = registers_[step.result];
    if (step.code == kLoadRepeated) {
      if (target.loaded_from == offset && target.loaded_count >= count_) return;
      target.loaded_from = offset, target.loaded_count = count_;
    }
    if (port.type == kType && !port.period && IsDense(port) && offset + RoundUp(count_, kWidth) <= memory.count) {
      target.elements = reinterpret_cast<const T*>(memory.elements) + offset, target.stride = kStretch;
      if (step.code == kLoad) ahead_[wanted_++] = target.elements;
      return;
    }
    Gather(step, port, memory, offset);
  }

  __attribute__((noinline)) void Gather(const Step& step, const Port& port, const Memory& memory, int64_t offset) {
    switch (port.type) {
      case kFloat: return Gather(step, port, reinterpret_cast<const float*>(memory.elements) + offset);
      case kDouble: return Gather(step, port, reinterpret_cast<const double*>(memory.elements) + offset);
      case kInt32: return Gather(step, port, reinterpret_cast<const int32_t*>(memory.elements) + offset);
      case kInt64: return Gather(step, port, reinterpret_cast<const int64_t*>(memory.elements) + offset);
      default: return Gather(step, port, reinterpret_cast<const uint8_t*>(memory.elements) + offset);
    }
  }

  template <typename S>
  void Gather(const Step& step, const Port& port, const S* from) {
    const int64_t down = port.strides[last_ - 1], across = port.strides[last_];
    if (!across && (!down || plan_.rows == 1)) return Fill(step.result, *from);
    T* to = buffers_[step.result];
    registers_[step.result].elements = to, registers_[step.result].stride = kStretch;
    if (port.period) {
      int64_t at = Offset(port) % port.period;
      const S* run = from - at;
      for (int64_t done = 0, count; done < count_; done += count) {
        const int64_t source = (at + port.shift) % port.period;
        count = std::min(count_ - done, port.period - std::max(at, source));
        CopyRow(run + source, 1, count, to + done);
        if ((at += count) == port.period) at = 0, run += port.period;
      }
    } else if (IsDense(port)) {
      CopyRow(from, 1, count_, to);
    } else {
      for (int64_t row = 0; row < rows_; ++row) CopyRow(from + row * down, across, columns_, to + row * columns_);
    }
    Store(to + count_, Splat<T>(1));  // Whatever lay past the end might be slow to compute with.
  }

  template <typename S>
  static TFBRIDGE_INLINE void CopyRow(const S* from, int64_t stride, int64_t count, T* to) {
    constexpr int kCount = std::min(kWidth, kLanes<S>);
    int64_t i = 0;
    if (!stride) {
      for (const V value = Splat<T>(*from); i < count; i += kWidth) Store(to + i, value);
    } else if (stride == 1) {
      for (; i + kCount <= count; i += kCount) Store(to + i, Convert<T>(Load<Vector<S, kCount * sizeof(S)>>(from + i)));
    }
    for (; i < count; ++i) to[i] = from[i * stride];
  }

  // Compilers convert bytes one at a time unless they are led through each width between.
  template <typename To, typename From>
  static TFBRIDGE_INLINE auto Convert(From x) {
    constexpr int kFrom = sizeof(x[0]), kTo = sizeof(To);
    if constexpr ((kFrom == 1 && kTo > 2) || (kFrom == 4 && kTo == 1 && std::is_integral_v<std::decay_t<decltype(x[0])>>)) {
      return Convert<To>(Convert<int16_t>(x));
    } else if constexpr ((kFrom == 2 && std::is_floating_point_v<To>) || (kFrom > 2 && kTo == 1)) {
      return Convert<To>(Convert<int32_t>(x));
    } else {
      return __builtin_convertvector(x, Vector<To, sizeof(From) / kFrom * kTo>);
    }
  }

  // Computing

  // The address of the next block of one more tensor. It may lie past the end, which a prefetch does not mind.
  uintptr_t Ahead() { return reinterpret_cast<uintptr_t>(ahead_[fetched_++]) + count_ * sizeof(T); }

  template <Code kCode>
  TFBRIDGE_INLINE void Map(const Step& step, T* to) {
    constexpr int kArity = kCode < kAdd ? 1 : kCode < kWhere ? 2 : 3;
    const Register &first = registers_[step.operands[0]], &second = registers_[step.operands[kArity > 1]];
    const Register& third = registers_[step.operands[kArity - 1]];
    const T *x = first.elements, *y = second.elements, *z = third.elements;
    const int64_t dx = first.stride, dy = second.stride, dz = third.stride;
    // Each step fetches the next block of one tensor, so that memory is busy while the program computes.
    uintptr_t ahead = fetched_ < wanted_ ? Ahead() : 0;
    T* const end = to + count_;
    for (; end - to >= kStretch; to += kStretch, x += dx, y += dy, z += dz) {
      if (ahead) {
        TFBRIDGE_UNROLLED for (size_t line = 0; line < kStretch * sizeof(T); line += 64) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + line));
        }
        ahead += kStretch * sizeof(T);
      }
      TFBRIDGE_UNROLLED for (int i = 0; i < kStretch; i += kWidth) {
        Store(to + i, Apply<kCode, T>(Load<V>(x + i), Load<V>(y + i), Load<V>(z + i)));
      }
    }
    for (int i = 0; i < end - to; i += kWidth) Store(to + i, Apply<kCode, T>(Load<V>(x + i), Load<V>(y + i), Load<V>(z + i)));
  }

  TFBRIDGE_INLINE void Compute(const Step& step) {
    T* to = buffers_[step.result];
    const Port* port = step.port < 0 ? nullptr : &plan_.ports[step.port];
    if (port && port->type == kType && count_ % kWidth == 0 && IsDense(*port)) {
      ahead_[wanted_++] = to = reinterpret_cast<T*>(run_.memory[step.port].elements) + Offset(*port);
      port = nullptr;
    }
    switch (step.code) {
#define X(code) case code: Map<code>(step, to); break;
      TFBRIDGE_ELEMENTWISE(X)
#undef X
      default: break;
    }
    registers_[step.result].elements = to, registers_[step.result].stride = kStretch;
    if (!port) return;
    char* output = run_.memory[step.port].elements;
    if (port->type == kType) Scatter(*port, to, reinterpret_cast<T*>(output) + Offset(*port));
    else Scatter(*port, to, reinterpret_cast<uint8_t*>(output) + Offset(*port));
  }

  template <typename S>
  void Scatter(const Port& port, const T* from, S* to) const {
    const bool dense = IsDense(port);
    const int64_t rows = dense ? 1 : rows_, columns = dense ? count_ : columns_;
    const int64_t down = port.strides[last_ - 1], across = dense ? 1 : port.strides[last_];
    for (int64_t row = 0; row < rows; ++row, from += columns, to += down) {
      int64_t i = 0;
      for (; across == 1 && i + kWidth <= columns; i += kWidth) Store(to + i, Convert<S>(Load<V>(from + i)));
      for (; i < columns; ++i) to[i * across] = from[i];
    }
  }

  // Reducing

  // Joins `count` items, `stride` elements apart, in two runs that the processor can overlap.
  template <Code kCode, typename X>
  static TFBRIDGE_INLINE X JoinAll(const T* from, int64_t count, int64_t stride) {
    X even = Load<X>(from);
    if (count == 1) return even;
    X odd = Load<X>(from + stride);
    int64_t i = 2;
    for (; i + 1 < count; i += 2) {
      even = Join<kCode>(even, Load<X>(from + i * stride));
      odd = Join<kCode>(odd, Load<X>(from + (i + 1) * stride));
    }
    if (i < count) even = Join<kCode>(even, Load<X>(from + i * stride));
    return Join<kCode>(even, odd);
  }

  template <Code kCode>
  static TFBRIDGE_INLINE T JoinRow(const T* from, int64_t count) {
    const int64_t vectors = count / kWidth, rest = count % kWidth;
    if (!vectors) return JoinAll<kCode, T>(from, rest, 1);
    const T most = JoinLanes<kCode, T, kVectorBytes>(JoinAll<kCode, V>(from, vectors, kWidth));
    return rest ? Join<kCode>(most, JoinAll<kCode, T>(from + count - rest, rest, 1)) : most;
  }

  template <Code kCode>
  void Reduce(const Step& step) {
    const Port& port = plan_.ports[step.port];
    const Memory& memory = run_.memory[step.port];
    const T* from = registers_[step.operands[0]].elements;
    if (fetched_ < wanted_) {
      const uintptr_t ahead = Ahead();
      for (size_t line = 0; line < count_ * sizeof(T); line += 64) __builtin_prefetch(reinterpret_cast<const void*>(ahead + line));
    }
    T* joined = buffers_[step.result];
    int64_t rows = rows_, columns = columns_, down = port.strides[last_ - 1], across = port.strides[last_];
    if (!across) {
      if (!down) columns *= rows, rows = 1;
      for (int64_t row = 0; row < rows; ++row) joined[row] = JoinRow<kCode>(from + row * columns, columns);
      from = joined, columns = rows, rows = 1, across = down;
    } else if (!down && rows > 1) {
      int64_t i = 0;
      for (; i + kWidth <= columns; i += kWidth) Store(joined + i, JoinAll<kCode, V>(from + i, rows, columns));
      for (; i < columns; ++i) joined[i] = JoinAll<kCode, T>(from + i, rows, columns);
      from = joined, rows = 1;
    }
    bool first = true;
    for (int axis = 0; axis <= last_; ++axis) first &= port.strides[axis] || !at_[axis];
    for (int64_t row = 0, offset = Offset(port); row < rows; ++row, from += columns, offset += down) {
      if (memory.partials) Deposit<kCode>(from, columns, memory.partials + task_ * memory.task_stride + offset, across, false);
      else Deposit<kCode>(from, columns, reinterpret_cast<T*>(memory.elements) + offset, across, first);
    }
  }

  template <Code kCode, typename S>
  static void Deposit(const T* from, int64_t count, S* to, int64_t stride, bool first) {
    int64_t i = 0;
    for (; stride == 1 && i + kLanes<S> <= count; i += kLanes<S>) {
      const auto part = __builtin_convertvector(Load<Vector<T, kLanes<S> * sizeof(T)>>(from + i), Vector<S>);
      Store(to + i, first ? part : Join<kCode>(Load<Vector<S>>(to + i), part));
    }
    for (; i < count; ++i) to[i * stride] = first ? from[i] : Join<kCode, S>(to[i * stride], from[i]);
  }

  const ChainRun& run_;
  const Plan& plan_;
  const int64_t task_;
  const int last_;
  int64_t at_[kMaxRank], rows_, columns_, count_;  // The block.
  const T* ahead_[kMaxPorts];                      // The tensors whose next blocks are worth fetching.
  int wanted_, fetched_;
  Register registers_[kMaxRegisters];
  alignas(64) T buffers_[kMaxRegisters][kRoom];
};
