#include "tile_math/simd/elementwise.h"

#include <cmath>

#include "support/error.h"
#include "support/scalar_arithmetic.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile_math/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tile_math/simd/codec-inl.h"
#include "tile_math/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {
namespace {

using enum Arithmetic;

template <Arithmetic kOp>
struct Operation {
  static constexpr int kSources = info_of(kOp).sources;

  template <class V>
  static HWY_INLINE V of(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
    if constexpr (kOp == Add) return hn::Add(a, b);
    if constexpr (kOp == Sub) return hn::Sub(a, b);
    if constexpr (kOp == Mul) return hn::Mul(a, b);
    if constexpr (kOp == Div) return hn::Div(a, b);
    if constexpr (kOp == Max) return math::max(a, b);
    if constexpr (kOp == Min) return math::min(a, b);
    if constexpr (kOp == Equal) return hn::IfThenElseZero(hn::Eq(a, b), math::splat(a, 1));
    if constexpr (kOp == Less) return hn::IfThenElseZero(hn::Lt(a, b), math::splat(a, 1));
    if constexpr (kOp == LessEqual) return hn::IfThenElseZero(hn::Le(a, b), math::splat(a, 1));
    if constexpr (kOp == Select) return hn::IfThenElse(hn::Eq(a, math::splat(a, 0)), c, b);
    if constexpr (kOp == Abs) return math::abs(a);
    if constexpr (kOp == Floor) return math::floor(a);
    if constexpr (kOp == Round) return math::round(a);
    if constexpr (kOp == Sqrt) return hn::Sqrt(a);
    if constexpr (kOp == Exp) return math::exp(a);
    if constexpr (kOp == Log) return math::log(a);
    if constexpr (kOp == Tanh) return math::tanh(a);
    if constexpr (kOp == Erf) return math::erf(a);
    if constexpr (kOp == Sigmoid) return math::sigmoid(a);
    if constexpr (kOp == Gelu) return math::gelu(a);
  }
};

struct MultiplyAdd {
  static constexpr int kSources = 3;

  template <class V>
  static HWY_INLINE V of(V a, V b, V c) {
    return hn::MulAdd(a, b, c);
  }
};

// One row of a source. Bit i of kRepeats says that source i is one repeated element, which keeps that test out of
// loops.
template <int kRepeats, int kSource = 0>
struct Row {
  HWY_INLINE Row(const Source& source, int64_t row) : data(source.at(row, 0)) {
    if constexpr (kIsRepeated) element = read_as<float>(data);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> at(D d, int64_t column) const {
    return kIsRepeated ? hn::Set(d, element) : load_lanes(d, data + column * kFloatBytes);
  }

  static constexpr bool kIsRepeated = (kRepeats >> kSource & 1) != 0;
  const std::byte* data;
  float element = 0;
};

template <class Op, int kRepeats>
HWY_FLATTEN void apply_rows(const Sources sources, const Size size, const Result result) {
  const Full d;
  const int64_t last = size.columns - kLanes;
  for (int64_t row = 0; row < size.rows; ++row) {
    // A source that the operation lacks is stood in for by the first, and never used.
    const Row<kRepeats, 0> a(sources[0], row);
    const Row<kRepeats, 1> b(sources[Op::kSources > 1 ? 1 : 0], row);
    const Row<kRepeats, 2> c(sources[Op::kSources > 2 ? 2 : 0], row);
    const auto evaluate = [&](int64_t column) HWY_ATTR {
      return Op::of(a.at(d, column), Op::kSources > 1 ? b.at(d, column) : hn::Zero(d),
                    Op::kSources > 2 ? c.at(d, column) : hn::Zero(d));
    };
    std::byte* to = result.at(row, 0);
    // The last vector may overlap the one before it, so it is read before anything is written.
    const auto tail = evaluate(last);
    for (int64_t column = 0; column < last; column += kLanes)
      store_lanes(d, evaluate(column), to + column * kFloatBytes);
    store_lanes(d, tail, to + last * kFloatBytes);
  }
}

template <class Op>
HWY_FLATTEN HWY_NOINLINE void apply_singly(const Sources sources, const Size size, const Result result) {
  for (int64_t row = 0; row < size.rows; ++row) {
    for (int64_t column = 0; column < size.columns; ++column) {
      const auto at = [&](int source) HWY_ATTR {
        return load_lanes(Single(), sources[source < Op::kSources ? source : 0].at(row, column));
      };
      store_lanes(Single(), Op::of(at(0), at(1), at(2)), result.at(row, column));
    }
  }
}

HWY_NOINLINE void repeat_first_column(Size size, const Result result) {
  for (int64_t row = 0; row < size.rows; ++row) {
    const auto value = hn::Set(Full(), read_as<float>(result.at(row, 0)));
    for (int64_t column = 0; column < size.columns; column += kLanes) {
      store_lanes(Full(), value, result.at(row, std::min(column, size.columns - kLanes)));
    }
  }
}

template <class Op, int kRepeats = 0, int kSource = 0>
void apply_long_rows(const Sources& sources, Size size, const Result& result) {
  if constexpr (kSource < Op::kSources) {
    if (sources[kSource].column_stride != 0) return apply_long_rows<Op, kRepeats, kSource + 1>(sources, size, result);
    apply_long_rows<Op, kRepeats | 1 << kSource, kSource + 1>(sources, size, result);
  } else if constexpr (kRepeats + 1 < 1 << Op::kSources) {
    apply_rows<Op, kRepeats>(sources, size, result);
  } else {
    apply_singly<Op>(sources, {size.rows, 1}, result);
    repeat_first_column(size, result);
  }
}

template <class Op>
void apply_vectors(const Sources& sources, Size size, const Result& result) {
  size.columns >= kLanes ? apply_long_rows<Op>(sources, size, result) : apply_singly<Op>(sources, size, result);
}

float evaluate_scalar(Arithmetic arithmetic, float a, float b) {
  if (arithmetic == Rem) return std::fmod(a, b);
  if (arithmetic == Pow) return b == 2 ? a * a : std::pow(a, b);
  if (arithmetic == Sin) return std::sin(a);
  if (arithmetic == Cos) return std::cos(a);
  if (arithmetic == Atan) return std::atan(a);
  throw InternalError(fmt::format("{} is not defined on floats", info_of(arithmetic).name));
}

void apply_scalars(Arithmetic arithmetic, const Sources& sources, Size size, const Result& result) {
  const Source& second = sources[info_of(arithmetic).sources - 1];
  for (int64_t row = 0; row < size.rows; ++row) {
    for (int64_t column = 0; column < size.columns; ++column) {
      write_as(result.at(row, column), evaluate_scalar(arithmetic, read_as<float>(sources[0].at(row, column)),
                                                       read_as<float>(second.at(row, column))));
    }
  }
}

// Returns false if the arithmetic is none of these.
template <Arithmetic... kOps>
bool apply_one_of(Arithmetic arithmetic, const Sources& sources, Size size, const Result& result) {
  return ((arithmetic == kOps && (apply_vectors<Operation<kOps>>(sources, size, result), true)) || ...);
}

template <Arithmetic kOp, class V>
HWY_INLINE V fold(V a, V b) {
  return Operation<kOp>::of(a, b, b);
}

template <Arithmetic kOp, class D>
HWY_INLINE hn::Vec<Single> fold_lanes([[maybe_unused]] D d, hn::Vec<D> lanes) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return lanes;
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return fold_lanes<kOp>(half, fold<kOp>(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes)));
#endif
  }
}

template <Arithmetic kOp, int kRepeats>
void fold_rows_by(const Source source, const Size size, float* totals) {
  const Full d;
  const auto identity = hn::Set(d, static_cast<float>(float_identity(kOp)));
  for (int64_t index = 0; index < size.rows; ++index) {
    const Row<kRepeats> row(source, index);
    // Four chains, so that none waits for the one before.
    auto a = identity, b = a, c = a, e = a;
    int64_t column = 0;
    for (; column + 4 * kLanes <= size.columns; column += 4 * kLanes) {
      a = fold<kOp>(a, row.at(d, column));
      b = fold<kOp>(b, row.at(d, column + kLanes));
      c = fold<kOp>(c, row.at(d, column + 2 * kLanes));
      e = fold<kOp>(e, row.at(d, column + 3 * kLanes));
    }
    for (; column + kLanes <= size.columns; column += kLanes) a = fold<kOp>(a, row.at(d, column));
    auto total = fold_lanes<kOp>(d, fold<kOp>(fold<kOp>(a, b), fold<kOp>(c, e)));
    for (; column < size.columns; ++column) total = fold<kOp>(total, row.at(Single(), column));
    totals[index] = hn::GetLane(fold<kOp>(hn::Set(Single(), totals[index]), total));
  }
}

template <int kRepeats>
void fold_rows_of(Arithmetic arithmetic, const Source& source, Size size, float* totals) {
  if (arithmetic == Add) return fold_rows_by<Add, kRepeats>(source, size, totals);
  if (arithmetic == Mul) return fold_rows_by<Mul, kRepeats>(source, size, totals);
  if (arithmetic == Max) return fold_rows_by<Max, kRepeats>(source, size, totals);
  fold_rows_by<Min, kRepeats>(source, size, totals);
}

}  // namespace

void apply_plane(Arithmetic arithmetic, const Sources& sources, Size size, const Result& result) {
  if (!apply_one_of<Add, Sub, Mul, Div, Max, Min, Equal, Less, LessEqual, Select, Abs, Floor, Round, Sqrt, Exp, Log,
                    Tanh, Erf, Sigmoid, Gelu>(arithmetic, sources, size, result)) {
    apply_scalars(arithmetic, sources, size, result);
  }
}

void multiply_add_plane(const Sources& sources, Size size, const Result& result) {
  apply_vectors<MultiplyAdd>(sources, size, result);
}

void fold_plane(Arithmetic arithmetic, const Source& source, Size size, float* totals) {
  if (source.column_stride == 0) return fold_rows_of<1>(arithmetic, source, size, totals);
  fold_rows_of<0>(arithmetic, source, size, totals);
}

}  // namespace tilecast::tile_math::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast::tile_math::simd {

HWY_EXPORT(apply_plane);
HWY_EXPORT(multiply_add_plane);
HWY_EXPORT(fold_plane);

void apply(Arithmetic arithmetic, const Sources& sources, Size size, const Result& result) {
  HWY_DYNAMIC_DISPATCH(apply_plane)(arithmetic, sources, size, result);
}

void multiply_add(const Sources& sources, Size size, const Result& result) {
  HWY_DYNAMIC_DISPATCH(multiply_add_plane)(sources, size, result);
}

void fold_rows(Arithmetic arithmetic, const Source& source, Size size, float* totals) {
  HWY_DYNAMIC_DISPATCH(fold_plane)(arithmetic, source, size, totals);
}

}  // namespace tilecast::tile_math::simd
#endif
