// CUDA's keywords and intrinsics for a host compiler. Like NVRTC, it offers no standard header.
#pragma once

#include "runtime.h"

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so they can use the same memory. It is filled with garbage before each.
#define __shared__ static

constexpr int warpSize = 32;

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) int2 { int x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

// ---- Barriers, votes and shuffles ----

inline void __syncthreads() { emulator::block_barrier(false); }
inline int __syncthreads_count(int predicate) { return emulator::block_barrier(predicate); }
inline int __syncthreads_or(int predicate) { return emulator::block_barrier(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return emulator::block_barrier(!predicate) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_collective(emulator::Collective::sync, mask, 0, 0); }
inline void __threadfence() {}
inline void __threadfence_system() {}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::warp_collective(emulator::Collective::ballot, mask, predicate != 0, 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::warp_collective(emulator::Collective::match, mask, static_cast<emulator::Bits>(value), 0);
}

namespace emulator {

template <class T>
T shuffle(unsigned mask, T value, int source, int width) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  if (width < 1 || width > 32 || (width & (width - 1))) fail("a shuffle's width is %d", width);
  if constexpr (sizeof(T) == 8) {
    return __builtin_bit_cast(T, warp_collective(Collective::shuffle, mask, __builtin_bit_cast(Bits, value), source));
  } else {
    const unsigned bits = warp_collective(Collective::shuffle, mask, __builtin_bit_cast(unsigned, value), source);
    return __builtin_bit_cast(T, bits);
  }
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)), width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = emulator::lane();
  return emulator::shuffle(mask, value, (lane & (width - 1)) >= delta ? lane - delta : lane, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = emulator::lane();
  return emulator::shuffle(mask, value, (lane & (width - 1)) + delta < unsigned(width) ? lane + delta : lane, width);
}
// A group may read from earlier groups, but not from later ones.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, (lane ^ bits) <= (lane | (width - 1)) ? lane ^ bits : lane, width);
}

// ---- Atomics. Threads take turns only at barriers, votes and shuffles, so plain updates do. ----

namespace emulator {
template <class T>
struct Same {
  using type = T;
};
}  // namespace emulator

#define EMULATOR_ATOMIC(name, result)                                  \
  template <class T>                                                   \
  T name(T* at, typename emulator::Same<T>::type value) {              \
    const T old = *at;                                                 \
    *at = result;                                                      \
    return old;                                                        \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicMin, value < old ? value : old)
EMULATOR_ATOMIC(atomicMax, value > old ? value : old)
EMULATOR_ATOMIC(atomicAnd, old & value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicExch, value)

template <class T>
T atomicCAS(T* at, typename emulator::Same<T>::type expected, typename emulator::Same<T>::type value) {
  const T old = *at;
  if (old == expected) *at = value;
  return old;
}

// ---- Arithmetic and loads ----

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

template <class A, class B>
auto min(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) { return b > a ? b : a; }

inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fsqrt_rn(float x) { return __builtin_sqrtf(x); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline double sqrt(double x) { return __builtin_sqrt(x); }
inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }

template <class T>
T __ldg(const T* at) { return *at; }
template <class T>
T __ldcs(const T* at) { return *at; }
template <class T>
T __ldcg(const T* at) { return *at; }

inline void __trap() { emulator::fail("the kernel trapped"); }
