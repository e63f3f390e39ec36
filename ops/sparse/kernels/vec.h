// Vectors of L accumulators, and their loads and stores in each storage type. With L = 1 they are plain scalars.
//
// Everything under kernels/ has internal linkage and uses no standard template: see table.h.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "sparse/kernels/table.h"

#define DISTGNN_INLINE inline __attribute__((always_inline))

// An array of vectors stays in registers only if every loop over it is unrolled.
#if defined(DISTGNN_SANITIZE)
#define DISTGNN_UNROLL
#else
#define DISTGNN_UNROLL _Pragma("GCC unroll 16")
#endif

namespace distgnn::sparse {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

using u16 = unsigned short;
enum class BFloat16 : u16 {};
enum class Float16 : u16 {};

template <class T> struct Traits { using Acc = float; using Int = i32; };
template <> struct Traits<double> { using Acc = double; using Int = i64; };
template <class T> using Acc = typename Traits<T>::Acc;
template <class T> using Int = typename Traits<T>::Int;  // as wide as the accumulator

template <class S, int L> struct VecOf { typedef S type __attribute__((vector_size(L * sizeof(S)))); };
template <class S> struct VecOf<S, 1> { using type = S; };
template <class S, int L> using Vec = typename VecOf<S, L>::type;

template <class To, class From>
DISTGNN_INLINE To bits_as(From from) { return __builtin_bit_cast(To, from); }

template <class S, int L, class From>
DISTGNN_INLINE Vec<S, L> convert(From from) {
  if constexpr (L == 1) return static_cast<S>(from);
  else return __builtin_convertvector(from, Vec<S, L>);
}

// Subtracting zero keeps -0.0, so it compiles to a bare broadcast.
template <class V, class S>
DISTGNN_INLINE V splat(S scalar) { return scalar - V{}; }

template <class V> struct __attribute__((packed, may_alias)) Unaligned { V v; };

template <class V>
DISTGNN_INLINE V read(const void* p) { return static_cast<const Unaligned<V>*>(p)->v; }

template <class V>
DISTGNN_INLINE void write(void* p, V v) { static_cast<Unaligned<V>*>(p)->v = v; }

template <int L>
DISTGNN_INLINE Vec<u32, L> read_halves(const void* p) {
#if defined(__AVX2__)
  if constexpr (L == 8) return bits_as<Vec<u32, L>>(_mm256_cvtepu16_epi32(bits_as<__m128i>(read<Vec<u16, 8>>(p))));
#endif
  return convert<u32, L>(read<Vec<u16, L>>(p));
}

template <int L, class S>
DISTGNN_INLINE Vec<S, L> load(const S* p) { return read<Vec<S, L>>(p); }

template <int L>
DISTGNN_INLINE Vec<float, L> load(const BFloat16* p) { return bits_as<Vec<float, L>>(read_halves<L>(p) << 16); }

template <int L>
DISTGNN_INLINE Vec<float, L> load(const Float16* p) {
#if defined(__AVX512F__)
  if constexpr (L == 16) return _mm512_maskz_cvtph_ps(0xffff, bits_as<__m256i>(read<Vec<u16, 16>>(p)));
#endif
#if defined(__F16C__)
  if constexpr (L == 8) return _mm256_cvtph_ps(bits_as<__m128i>(read<Vec<u16, 8>>(p)));
  if constexpr (L == 4) return _mm_cvtph_ps(_mm_cvtsi64_si128(read<i64>(p)));
  if constexpr (L == 1) return _cvtsh_ss(read<u16>(p));
#endif
  using U = Vec<u32, L>;
  using F = Vec<float, L>;
  const U half = read_halves<L>(p), shifted = (half & 0x7fffu) << 13;
  const U finite = bits_as<U>(bits_as<F>(shifted) * 0x1p112f);  // moves the exponent's bias from 15 to 127
  return bits_as<F>((shifted >= 0x0f800000u ? shifted | 0x7f800000u : finite) | (half & 0x8000u) << 16);
}

template <int L, class S>
DISTGNN_INLINE void store(S* p, Vec<S, L> v) { write(p, v); }

// Both 16-bit types round to the nearest, ties to even.
template <int L>
DISTGNN_INLINE void store(BFloat16* p, Vec<float, L> v) {
  using U = Vec<u32, L>;
  const U u = bits_as<U>(v), rounded = (u + 0x7fffu + (u >> 16 & 1u)) >> 16;
  write(p, convert<u16, L>(v != v ? splat<U>(0x7fc0u) : rounded));
}

template <int L>
DISTGNN_INLINE void store(Float16* p, Vec<float, L> v) {
#if defined(__AVX512F__)
  if constexpr (L == 16) return write(p, bits_as<Vec<u16, 16>>(_mm512_maskz_cvtps_ph(0xffff, v, 0)));
#endif
#if defined(__F16C__)
  if constexpr (L == 8) return write(p, bits_as<Vec<u16, 8>>(_mm256_cvtps_ph(v, 0)));
  if constexpr (L == 4) return write(p, _mm_cvtsi128_si64(_mm_cvtps_ph(v, 0)));
  if constexpr (L == 1) return write(p, _cvtss_sh(v, 0));
#endif
  using U = Vec<u32, L>;
  const U sign = bits_as<U>(v) >> 16 & 0x8000u, u = bits_as<U>(v) & 0x7fffffffu;
  const U overflow = u > 0x7f800000u ? splat<U>(0x7e00u) : splat<U>(0x7c00u);
  const U subnormal = bits_as<U>(bits_as<Vec<float, L>>(u) + 0.5f) - 0x3f000000u;  // the addition does the rounding
  const U normal = (u + 0xc8000fffu + (u >> 13 & 1u)) >> 13;
  write(p, convert<u16, L>(sign | (u >= 0x47800000u ? overflow : u < 0x38800000u ? subnormal : normal)));
}

// a * b + c, in one instruction where there is one.
template <class V>
DISTGNN_INLINE V multiply_add(V a, V b, V c) { return a * b + c; }
#if defined(__FMA__)
DISTGNN_INLINE Vec<float, 4> multiply_add(Vec<float, 4> a, Vec<float, 4> b, Vec<float, 4> c) {
  return _mm_fmadd_ps(a, b, c);
}
DISTGNN_INLINE Vec<float, 8> multiply_add(Vec<float, 8> a, Vec<float, 8> b, Vec<float, 8> c) {
  return _mm256_fmadd_ps(a, b, c);
}
DISTGNN_INLINE Vec<double, 4> multiply_add(Vec<double, 4> a, Vec<double, 4> b, Vec<double, 4> c) {
  return _mm256_fmadd_pd(a, b, c);
}
#endif
#if defined(__AVX512F__)
DISTGNN_INLINE Vec<float, 16> multiply_add(Vec<float, 16> a, Vec<float, 16> b, Vec<float, 16> c) {
  return _mm512_fmadd_ps(a, b, c);
}
DISTGNN_INLINE Vec<double, 8> multiply_add(Vec<double, 8> a, Vec<double, 8> b, Vec<double, 8> c) {
  return _mm512_fmadd_pd(a, b, c);
}
#endif

// The larger of the two, or NaN if either is.
template <class V>
DISTGNN_INLINE V larger(V best, V v) {
  const V plain = v > best ? v : best;
  if constexpr (sizeof(V) <= 8) return v != v ? v : plain;
  else return bits_as<V>(bits_as<decltype(v != v)>(plain) | (v != v));  // all ones is a NaN
}

template <class A, int L>
DISTGNN_INLINE Vec<A, L> square_root(Vec<A, L> v) {
  if constexpr (L > 1) {
    for (int i = 0; i < L; ++i) v[i] = square_root<A, 1>(v[i]);
    return v;
  } else if constexpr (sizeof(A) == 4) {
    return __builtin_sqrtf(v);
  } else {
    return __builtin_sqrt(v);
  }
}

// The L lanes of v from lane I on.
template <class A, int L, int I>
DISTGNN_INLINE Vec<A, L> lanes_of(Vec<A, 2 * L> v) {
  if constexpr (L == 1) return v[I];
  else if constexpr (L == 2) return Vec<A, L>{v[I], v[I + 1]};
  else if constexpr (L == 4) return Vec<A, L>{v[I], v[I + 1], v[I + 2], v[I + 3]};
  else return Vec<A, L>{v[I], v[I + 1], v[I + 2], v[I + 3], v[I + 4], v[I + 5], v[I + 6], v[I + 7]};
}

template <class A, int L, class Join>
DISTGNN_INLINE A fold_lanes(Vec<A, L> v, Join join) {
  if constexpr (L == 1) {
    return v;
  } else if constexpr (L == 4 && sizeof(A) == 4) {  // there is no register of two floats
    v = join(v, Vec<A, L>{v[2], v[3], v[2], v[3]});
    return join(v, Vec<A, L>{v[1], v[1], v[3], v[3]})[0];
  } else {
    return fold_lanes<A, L / 2>(join(lanes_of<A, L / 2, 0>(v), lanes_of<A, L / 2, L / 2>(v)), join);
  }
}

// Asks for the cache lines of `bytes` bytes at any alignment. Past the first 512, the hardware has picked up the stream.
// They go to the second-level cache, which can wait for more of them at once than the first.
DISTGNN_INLINE void prefetch(const void* p, i64 bytes) {
  const char* begin = static_cast<const char*>(p);
  DISTGNN_UNROLL for (i64 at = 0; at < 512; at += 64) {
    if (at >= bytes) break;
    __builtin_prefetch(begin + at, 0, 2);
  }
  if (bytes > 16 && bytes < 512) __builtin_prefetch(begin + bytes - 1, 0, 2);
}

}  // namespace
}  // namespace distgnn::sparse
