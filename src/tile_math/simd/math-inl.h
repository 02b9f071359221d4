// Functions on fp32 vectors, within about 1e-6 of the true value, relatively, over the whole range.
// The polynomials are least-squares fits of relative error at Chebyshev nodes, lowest power first.
// Highway compiles this file once per instruction set, hence the toggling guard.
#if defined(TILECAST_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_MATH_INL_H_
#undef TILECAST_MATH_INL_H_
#else
#define TILECAST_MATH_INL_H_
#endif

#include <hwy/highway.h>

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;

template <class V>
HWY_INLINE V splat(V, float value) {
  return hn::Set(hn::DFromV<V>(), value);
}

template <class V, class... Higher>
HWY_INLINE V polynomial(V x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(x, constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(x, constant));
  }
}

template <class V>
HWY_INLINE V abs(V x) {
  return hn::AndNot(splat(x, -0.0f), x);
}

// Unlike Highway's, these two pass NaN on with every instruction set.
template <class V>
HWY_INLINE V max(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

template <class V>
HWY_INLINE V min(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

template <class V>
HWY_INLINE V at_most(V x, float limit) {
  return hn::IfThenElse(hn::Gt(x, splat(x, limit)), splat(x, limit), x);
}

template <class V>
HWY_INLINE V round(V x) {
  const V whole = splat(x, 0x1p23f);  // from here on, every float is an integer
  return hn::IfThenElse(hn::Lt(abs(x), whole), hn::CopySignToAbs(hn::Sub(hn::Add(abs(x), whole), whole), x), x);
}

template <class V>
HWY_INLINE V floor(V x) {
  const V nearest = round(x);
  return hn::IfThenElse(hn::Gt(nearest, x), hn::Sub(nearest, splat(x, 1)), nearest);
}

// factor * e^(high + low), for exponents within about +-170. `low` carries bits that `high` has no room for.
template <class V>
HWY_INLINE V scaled_exp(V factor, V high, V low) {
  const hn::DFromV<V> d;
  const hn::RebindToSigned<decltype(d)> di;
  // The sum's last bits are the nearest integer n, and what remains of the exponent is r = x - n ln 2.
  const V shifter = hn::Set(d, 0x1.8p23f);
  const V shifted = hn::MulAdd(hn::Add(high, low), hn::Set(d, 1.44269504f), shifter);
  const V n = hn::Sub(shifted, shifter);
  const V r = hn::Add(hn::NegMulAdd(n, hn::Set(d, kLn2High), high), hn::NegMulAdd(n, hn::Set(d, kLn2Low), low));
  const V exp_r = polynomial(r, 1.0f, 1.0f, 0.5f, 0.166665733f, 0.0416669548f, 0.00836371817f, 0.00138939288f);
  // 2^n comes in two halves, so that the result can overflow or be subnormal.
  const auto biased = hn::Sub(hn::BitCast(di, shifted), hn::Set(di, 0x4B400000 - 2 * 127));
  const auto half = hn::ShiftRight<1>(biased);
  const V first = hn::BitCast(d, hn::ShiftLeft<23>(half));
  const V second = hn::BitCast(d, hn::ShiftLeft<23>(hn::Sub(biased, half)));
  return hn::Mul(hn::Mul(exp_r, hn::Mul(factor, first)), second);
}

template <class V>
HWY_INLINE V exp(V x) {
  // Masked attention scores are common, and must not take the slow path that some CPUs have for underflow.
  const auto vanishes = hn::Lt(x, splat(x, -104));
  const V exponent = hn::IfThenZeroElse(vanishes, at_most(x, 89));
  return hn::IfThenZeroElse(vanishes, scaled_exp(splat(x, 1), exponent, splat(x, -0.0f)));
}

template <class V>
HWY_INLINE V log(V x) {
  const hn::DFromV<V> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto is_subnormal = hn::Lt(x, hn::Set(d, 0x1p-126f));
  const auto bits = hn::BitCast(di, abs(hn::IfThenElse(is_subnormal, hn::Mul(x, hn::Set(d, 0x1p24f)), x)));
  // x = m 2^n with m between sqrt(1/2) and sqrt(2), and ln m = 2 atanh((m - 1) / (m + 1)).
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, 0x3F3504F3)));
  const V m = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const V n = hn::Sub(hn::ConvertTo(d, exponent), hn::IfThenElseZero(is_subnormal, hn::Set(d, 24)));
  const V s = hn::Div(hn::Sub(m, hn::Set(d, 1)), hn::Add(m, hn::Set(d, 1)));
  const V log_m = hn::Mul(s, polynomial(hn::Mul(s, s), 2.0f, 0.666666865f, 0.399887443f, 0.295817047f));
  V result = hn::MulAdd(n, hn::Set(d, kLn2High), hn::MulAdd(n, hn::Set(d, kLn2Low), log_m));
  result = hn::IfThenElse(hn::Lt(x, hn::Set(d, kInfinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -kInfinity), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), result);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V one = splat(x, 1);
  const V small = exp(hn::Neg(abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(x, 0)), small, one), hn::Add(one, small));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V one = splat(x, 1);
  const V a = at_most(abs(x), 10);
  const V near = hn::Mul(
      a, polynomial(hn::Mul(a, a), 1.0f, -0.333333284f, 0.133327574f, -0.0538493507f, 0.020990869f, -0.00608871179f));
  const V far = hn::Sub(one, hn::Div(splat(x, 2), hn::Add(scaled_exp(one, a, a), one)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(x, 0.625f)), near, far), x);
}

// factor * the chance that a standard normal variable exceeds a, for a from 0 to 15.
template <class V>
HWY_INLINE V scaled_normal_tail(V factor, V a) {
  const hn::DFromV<V> d;
  const V t = hn::Div(hn::Set(d, 1), hn::MulAdd(a, hn::Set(d, 0.3f), hn::Set(d, 1)));
  const V ratio = polynomial(t, 0.119631104f, 0.120732509f, 0.100005217f, 0.128404245f, -0.0536644496f, 0.206631869f,
                             -0.157533586f, 0.0357930735f);
  // exp would magnify the rounding of a^2, so a is split into 12 bits, whose square is exact, and the rest.
  const V head = hn::And(a, hn::BitCast(d, hn::Set(hn::RebindToSigned<decltype(d)>(), -0x1000)));
  const V minus_half = hn::Set(d, -0.5f);
  return scaled_exp(hn::Mul(hn::Mul(factor, t), ratio), hn::Mul(hn::Mul(head, head), minus_half),
                    hn::Mul(hn::Mul(hn::Sub(a, head), hn::Add(a, head)), minus_half));
}

template <class V>
HWY_INLINE V erf(V x) {
  const V a = at_most(abs(x), 5);
  const V near = hn::Mul(a, polynomial(hn::Mul(a, a), 1.12837911f, -0.37612626f, 0.112835824f, -0.0268536918f,
                                       0.00518809911f, -0.000800818903f, 7.84725926e-05f));
  const V far = hn::Sub(splat(x, 1), scaled_normal_tail(splat(x, 2), hn::Mul(a, splat(x, 1.41421356f))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(x, 1)), near, far), x);
}

// Through the tail, because 1 + erf loses all its digits for negative x.
template <class V>
HWY_INLINE V gelu(V x) {
  const V a = at_most(abs(x), 15);
  return hn::Sub(hn::IfThenElse(hn::Lt(x, splat(x, 0)), splat(x, -0.0f), x), scaled_normal_tail(a, a));
}

}  // namespace tilecast::tile_math::simd::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
