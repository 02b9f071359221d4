// Loads and stores that convert between a format in memory and fp32 in registers, bit for bit as
// support/format.h does. Everything here also works on vectors of one lane, which serve for tails and strided elements.
// Highway compiles this file once per instruction set, hence the toggling guard.
#if defined(TILECAST_CODEC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILECAST_CODEC_INL_H_
#undef TILECAST_CODEC_INL_H_
#else
#define TILECAST_CODEC_INL_H_
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "tile_math/plane.h"

// Highway's emulation of f16 does not round to nearest, so only the hardware's conversion is used.
#undef TILECAST_NATIVE_F16
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
#define TILECAST_NATIVE_F16 1
#else
#define TILECAST_NATIVE_F16 0
#endif

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TILECAST_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;
inline constexpr int64_t kLanes = hn::MaxLanes(Full());

template <class D>
using Ints = hn::Vec<hn::RebindToSigned<D>>;

// Calls body(std::integral_constant<Format, format>()) for one of the vector formats.
template <class Body>
HWY_INLINE void with_format(Format format, const Body& body) {
  switch (format) {
    case Format::F16:
      return body(std::integral_constant<Format, Format::F16>());
    case Format::Bf16:
      return body(std::integral_constant<Format, Format::Bf16>());
    case Format::Dlf16:
      return body(std::integral_constant<Format, Format::Dlf16>());
    case Format::F8:
      return body(std::integral_constant<Format, Format::F8>());
    case Format::I8:
      return body(std::integral_constant<Format, Format::I8>());
    case Format::U8:
      return body(std::integral_constant<Format, Format::U8>());
    default:
      return body(std::integral_constant<Format, Format::F32>());
  }
}

// The same for the formats that can only be loaded.
template <class Body>
HWY_INLINE void with_source_format(Format format, const Body& body) {
  switch (format) {
    case Format::I32:
      return body(std::integral_constant<Format, Format::I32>());
    case Format::I4Low:
      return body(std::integral_constant<Format, Format::I4Low>());
    case Format::I4High:
      return body(std::integral_constant<Format, Format::I4High>());
    case Format::F4Low:
      return body(std::integral_constant<Format, Format::F4Low>());
    case Format::F4High:
      return body(std::integral_constant<Format, Format::F4High>());
    default:
      return with_format(format, body);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const void* from) {
  using T = hn::TFromD<D>;
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::Set(d, read_as<T>(static_cast<const std::byte*>(from)));
  } else {
    return hn::LoadU(d, static_cast<const T*>(from));
  }
}

template <class D>
HWY_INLINE void store_lanes(D d, hn::Vec<D> lanes, void* to) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    write_as(static_cast<std::byte*>(to), hn::GetLane(lanes));
  } else {
    hn::StoreU(lanes, d, static_cast<hn::TFromD<D>*>(to));
  }
}

// `aligned` has the sign in bit 31 and the other 15 bits of the code in bits 28 to 14.
template <class D>
HWY_INLINE hn::Vec<D> decode_aligned_dlf16(D d, Ints<D> aligned) {
  const hn::RebindToSigned<D> di;
  // Setting the two spare exponent bits turns exponent 63 into fp32's 255, and scales every number by 2^96.
  const auto scaled = hn::BitCast(d, hn::Or(aligned, hn::Set(di, 0x60000000)));
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<D, Full>) {
    // Highway 1.0 has no masked arithmetic, and every weight passes through here.
    const __mmask16 is_nonzero = _mm512_test_epi32_mask(aligned.raw, hn::Set(di, 0x1F800000).raw);
    return {_mm512_mask_mul_ps(hn::And(scaled, hn::SignBit(d)).raw, is_nonzero, scaled.raw, hn::Set(d, 0x1p-96f).raw)};
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<D, Full>) {
    // Highway lacks this instruction, which gives its first operand unless the second is zero.
    const __m256i exponent = hn::And(aligned, hn::Set(di, 0x1F800000)).raw;
    return hn::Mul(scaled, hn::BitCast(d, Ints<D>{_mm256_sign_epi32(hn::Set(di, (127 - 96) << 23).raw, exponent)}));
  }
#endif
  const auto is_zero = hn::Eq(hn::And(aligned, hn::Set(di, 0x1F800000)), hn::Zero(di));
  return hn::Mul(scaled, hn::IfThenZeroElse(hn::RebindMask(d, is_zero), hn::Set(d, 0x1p-96f)));
}

// Each lane has a 16-bit code in its upper half and zeros in its lower half.
template <Format kFormat, class D>
HWY_INLINE hn::Vec<D> decode(D d, Ints<D> codes) {
  if constexpr (kFormat == Format::Bf16) {
    return hn::BitCast(d, codes);
  } else if constexpr (kFormat == Format::Dlf16) {
    return decode_aligned_dlf16(d, hn::ShiftRight<2>(codes));
  } else {
    const hn::RebindToSigned<D> di;
    // As for dlf16, with three spare bits. A subnormal gets the exponent of 1, and then loses the implicit bit.
    const auto bits = hn::And(hn::Or(hn::ShiftRight<3>(codes), hn::Set(di, 0x70000000)), hn::Set(di, 0x7FFFFFFF));
    const auto normal = hn::Mul(hn::BitCast(d, bits), hn::Set(d, 0x1p-112f));
    const auto least = hn::Set(d, 0x1p-14f);
    const auto magnitude = hn::IfThenElse(hn::Lt(normal, least), hn::Sub(hn::Add(normal, normal), least), normal);
    return hn::CopySignToAbs(magnitude, hn::BitCast(d, codes));
  }
}

// Each lane has a byte at its top, and anything below it.
template <Format kFormat, class D>
HWY_INLINE hn::Vec<D> decode_byte(D d, Ints<D> codes) {
  const hn::RebindToSigned<D> di;
  if constexpr (kFormat == Format::I8) {
    return hn::ConvertTo(d, hn::ShiftRight<24>(codes));
  } else if constexpr (kFormat == Format::U8) {
    return hn::ConvertTo(d, hn::And(hn::ShiftRight<24>(codes), hn::Set(di, 0xFF)));
  } else if constexpr (kFormat == Format::I4High) {
    return hn::ConvertTo(d, hn::ShiftRight<28>(codes));
  } else if constexpr (kFormat == Format::I4Low) {
    return hn::ConvertTo(d, hn::ShiftRight<28>(hn::ShiftLeft<4>(codes)));
  } else if constexpr (kFormat == Format::F4Low) {
    return decode_byte<Format::F4High>(d, hn::ShiftLeft<4>(codes));
  } else if constexpr (kFormat == Format::F4High) {
    // As for f16.
    const auto bits = hn::And(hn::ShiftRight<6>(codes), hn::Set(di, 0x01C00000));
    const auto normal = hn::BitCast(d, hn::Add(bits, hn::Set(di, (127 - 1) << 23)));
    const auto least = hn::Set(d, 1.0f);
    const auto magnitude = hn::IfThenElse(hn::Lt(normal, least), hn::Sub(hn::Add(normal, normal), least), normal);
    return hn::CopySignToAbs(magnitude, hn::BitCast(d, codes));
  } else {
    // As for f16.
    const auto bits = hn::And(hn::ShiftRight<4>(codes), hn::Set(di, 0x07F00000));
    const auto normal = hn::BitCast(d, hn::Add(bits, hn::Set(di, (127 - 7) << 23)));
    const auto least = hn::Set(d, 0x1p-6f);
    const auto magnitude = hn::IfThenElse(hn::Lt(normal, least), hn::Sub(hn::Add(normal, normal), least), normal);
    const auto nan = hn::BitCast(d, hn::IfThenElseZero(hn::Eq(bits, hn::Set(di, 0x07F00000)), hn::Set(di, 0x7FC00000)));
    return hn::CopySignToAbs(hn::Or(magnitude, nan), hn::BitCast(d, codes));
  }
}

// Drops the low bits of a magnitude, rounding to nearest with ties to even.
template <int kBits, class DI>
HWY_INLINE hn::Vec<DI> round_off(DI di, hn::Vec<DI> magnitude) {
  const auto odd = hn::And(hn::ShiftRight<kBits>(magnitude), hn::Set(di, 1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(magnitude, odd), hn::Set(di, (1 << (kBits - 1)) - 1)));
}

// Gives each 16-bit code sign-extended.
template <Format kFormat, class D>
HWY_INLINE Ints<D> encode(D d, hn::Vec<D> values) {
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, values);
  const auto magnitude = hn::And(bits, hn::Set(di, 0x7FFFFFFF));
  const auto is_nan = hn::Gt(magnitude, hn::Set(di, 0x7F800000));
  Ints<D> code;
  if constexpr (kFormat == Format::Bf16) {
    code = hn::IfThenElse(is_nan, hn::Set(di, 0x7FC0), round_off<16>(di, hn::Min(magnitude, hn::Set(di, 0x7F800000))));
  } else if constexpr (kFormat == Format::Dlf16) {
    constexpr int32_t kRebias = (127 - 31) << 23;
    constexpr int32_t kLargest = 0x7DFF << 14;
    code = round_off<14>(di, hn::Min(hn::Sub(magnitude, hn::Set(di, kRebias)), hn::Set(di, kLargest)));
    code = hn::IfThenElseZero(hn::Gt(code, hn::Set(di, 0x01FF)), code);
    const auto is_special = hn::Gt(magnitude, hn::Set(di, 0x7F7FFFFF));
    if (HWY_UNLIKELY(!hn::AllFalse(di, is_special))) {
      code = hn::IfThenElse(is_special, hn::IfThenElse(is_nan, hn::Set(di, 0x7F00), hn::Set(di, 0x7E00)), code);
    }
  } else {
    constexpr int32_t kRebias = (127 - 15) << 23;
    const auto normal = round_off<13>(di, hn::Min(hn::Sub(magnitude, hn::Set(di, kRebias)), hn::Set(di, 0x7C00 << 13)));
    // Next to 0.5, fp32 has the spacing of f16's subnormals.
    const auto half = hn::Set(d, 0.5f);
    const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(hn::BitCast(d, magnitude), half)), hn::BitCast(di, half));
    code = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, kRebias + (1 << 23))), subnormal, normal);
    code = hn::IfThenElse(is_nan, hn::Set(di, 0x7E00), code);
  }
  return hn::Or(code, hn::And(hn::ShiftRight<16>(bits), hn::Set(di, -0x8000)));
}

// Gives each byte as a number from 0 to 255.
template <Format kFormat, class D>
HWY_INLINE Ints<D> encode_byte(D d, hn::Vec<D> values) {
  const hn::RebindToSigned<D> di;
  const auto is_number = hn::Eq(values, values);
  if constexpr (kFormat == Format::F8) {
    const auto magnitude = hn::Min(hn::Abs(hn::IfThenElseZero(is_number, values)), hn::Set(d, 448.0f));
    const auto normal = round_off<20>(di, hn::Sub(hn::BitCast(di, magnitude), hn::Set(di, (127 - 7) << 23)));
    // Next to 2^14, fp32 has the spacing of the subnormals.
    const auto large = hn::Set(d, 0x1p14f);
    const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(magnitude, large)), hn::BitCast(di, large));
    const auto code = hn::IfThenElse(hn::RebindMask(di, hn::Lt(magnitude, hn::Set(d, 0x1p-6f))), subnormal, normal);
    const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(di, values)), hn::Set(di, 0x80));
    return hn::IfThenElse(hn::RebindMask(di, is_number), hn::Or(code, sign), hn::Set(di, 0x7F));
  } else {
    constexpr float kLeast = kFormat == Format::I8 ? -128 : 0;
    const auto clamped = hn::Clamp(hn::IfThenElseZero(is_number, values), hn::Set(d, kLeast), hn::Set(d, kLeast + 255));
    return hn::And(hn::ConvertTo(di, clamped), hn::Set(di, 0xFF));
  }
}

template <Format kFormat, class D>
HWY_INLINE hn::Vec<D> load(D d, const void* from) {
  if constexpr (kFormat == Format::F32) {
    return load_lanes(d, from);
  } else if constexpr (kFormat == Format::I32) {
    return hn::ConvertTo(d, load_lanes(hn::RebindToSigned<D>(), from));
  } else if constexpr (size_bytes(kFormat) == 1) {
    const auto extended = hn::PromoteTo(hn::RebindToSigned<D>(), load_lanes(hn::Rebind<int8_t, D>(), from));
    if constexpr (kFormat == Format::I8) return hn::ConvertTo(d, extended);
    return decode_byte<kFormat>(d, hn::ShiftLeft<24>(extended));
  } else {
    const auto codes = load_lanes(hn::Rebind<int16_t, D>(), from);
#if TILECAST_NATIVE_F16
    if constexpr (kFormat == Format::F16) return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), codes));
#endif
    const auto extended = hn::PromoteTo(hn::RebindToSigned<D>(), codes);
    if constexpr (kFormat == Format::Dlf16) return decode_aligned_dlf16(d, hn::ShiftLeft<14>(extended));
    return decode<kFormat>(d, hn::ShiftLeft<16>(extended));
  }
}

template <Format kFormat, class D>
HWY_INLINE void store(D d, hn::Vec<D> values, void* to) {
  const hn::Rebind<int16_t, D> d16;
  if constexpr (kFormat == Format::F32) {
    store_lanes(d, values, to);
  } else if constexpr (size_bytes(kFormat) == 1) {
    const hn::Rebind<uint8_t, D> d8;
    store_lanes(d8, hn::DemoteTo(d8, encode_byte<kFormat>(d, values)), to);
#if TILECAST_NATIVE_F16
  } else if constexpr (kFormat == Format::F16) {
    store_lanes(d16, hn::BitCast(d16, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), values)), to);
#endif
  } else {
    store_lanes(d16, hn::DemoteTo(d16, encode<kFormat>(d, values)), to);
  }
}

}  // namespace tilecast::tile_math::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
