// The arithmetic for which C has no operator.
#include "driver.h"

#define REINTERPRET(from, to, x) ((union { from given; to wanted; }){.given = (x)}.wanted)

double f16_of(u64 bits) { return REINTERPRET(u16, _Float16, bits); }
double bf16_of(u64 bits) { return f32_of(bits << 16); }
float f32_of(u64 bits) { return REINTERPRET(u32, float, bits); }
double f64_of(u64 bits) { return REINTERPRET(u64, double, bits); }

u64 bits_of_f16(double x) { return REINTERPRET(_Float16, u16, x); }
u64 bits_of_f32(float x) { return REINTERPRET(float, u32, x); }
u64 bits_of_f64(double x) { return REINTERPRET(double, u64, x); }

// To the nearest, and ties to even. It rounds once, which going through `float` would not.
u64 bits_of_bf16(double x) {
  enum { PRECISION = 8, LEAST_EXPONENT = -125 };
  if (isnan(x)) return 0x7fff;
  int exponent;
  frexp(x, &exponent);
  double unit = ldexp(1, (exponent > LEAST_EXPONENT ? exponent : LEAST_EXPONENT) - PRECISION);
  return bits_of_f32(nearbyint(x / unit) * unit) >> 16;
}

u64 flush_subnormal(u64 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }

// -0 is below +0.
double minimum(double a, double b, bool keeps_nan) {
  if (keeps_nan && isunordered(a, b)) return NAN;
  return a == b ? (signbit(a) ? a : b) : fmin(a, b);
}

double maximum(double a, double b, bool keeps_nan) { return -minimum(-a, -b, keeps_nan); }

u64 saturated(double whole, int width, bool is_signed, u64 for_nan) {
  double limit = ldexp(1, width - is_signed);
  if (isnan(whole)) return for_nan;
  if (whole >= limit) return ~0ull >> (64 - width + is_signed);
  return is_signed ? (u64)(s64)fmax(whole, -limit) : (u64)fmax(whole, 0);
}

u64 shift_left(u64 x, u32 amount) { return amount < 64 ? x << amount : 0; }

u64 shift_right(u64 x, u32 amount, bool is_signed) {
  if (is_signed) return (s64)x >> (amount < 64 ? amount : 63);
  return amount < 64 ? x >> amount : 0;
}

u64 reverse_bits(u64 x, int width) {
  u64 result = 0;
  for (int at = 0; at < width; at++) result = result << 1 | (x >> at & 1);
  return result;
}

// A selector's top bit asks for the byte's sign, in every bit.
u64 permute_bytes(u64 low, u64 high, u64 selectors) {
  u64 result = 0;
  for (int at = 0; at < 4; at++, selectors >>= 4) {
    u8 byte = (high << 32 | low) >> 8 * (selectors & 7);
    result |= (u64)(selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * at;
  }
  return result;
}

u64 extract_field(u64 x, u8 start, u8 length, int width, bool is_signed) {
  int end = start + length < width ? start + length : width;
  u64 result = 0, sign = is_signed && length && x >> (end - 1) & 1;
  for (int at = 0; at < width; at++)
    result |= (start + at < end ? x >> (start + at) & 1 : sign) << at;
  return result;
}

u64 insert_field(u64 field, u64 into, u8 start, u8 length, int width) {
  for (int at = start; at < start + length && at < width; at++, field >>= 1)
    into = (into & ~(1ull << at)) | (field & 1) << at;
  return into;
}

double tf32_of(u64 bits) { return f32_of(bits >> 13 << 13); }
