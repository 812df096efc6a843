// What each elementwise step does to a vector.

#define TFBRIDGE_ELEMENTWISE(X)                                                                            \
  X(kCopy) X(kNeg) X(kAbs) X(kSqrt) X(kRound) X(kExp) X(kLog) X(kTanh) X(kAdd) X(kSub) X(kMul) X(kDiv) X(kMax) \
  X(kMin) X(kAtLeast) X(kAtMost) X(kEqual) X(kLess) X(kLessOrEqual) X(kWhere)

template <Code kCode, typename T>
TFBRIDGE_INLINE Vector<T> Apply(Vector<T> x, Vector<T> y, Vector<T> z) {
  const Vector<T> one = Splat<T>(1), zero = {};
  if constexpr (kCode == kCopy) return x;
  if constexpr (kCode == kNeg) return -x;
  if constexpr (kCode == kAbs) return Math<T>::Abs(x);
  if constexpr (kCode == kSqrt) return SquareRoot(x);
  if constexpr (kCode == kRound) return Math<T>::Round(x);
  if constexpr (kCode == kExp) return Math<T>::Exp(x);
  if constexpr (kCode == kLog) return Math<T>::Log(x);
  if constexpr (kCode == kTanh) return Math<T>::Tanh(x);
  if constexpr (kCode == kAdd) return x + y;
  if constexpr (kCode == kSub) return x - y;
  if constexpr (kCode == kMul) return x * y;
  if constexpr (kCode == kDiv) return x / y;
  if constexpr (kCode == kMax) return Greater(x, y);
  if constexpr (kCode == kMin) return Lesser(x, y);
  if constexpr (kCode == kAtLeast) return y > x ? y : x;  // These two pass on only a NaN in x.
  if constexpr (kCode == kAtMost) return y < x ? y : x;
  if constexpr (kCode == kEqual) return x == y ? one : zero;
  if constexpr (kCode == kLess) return x < y ? one : zero;
  if constexpr (kCode == kLessOrEqual) return x <= y ? one : zero;
  if constexpr (kCode == kWhere) return x != zero ? y : z;
}
