// The four floating-point types. The 16-bit ones are converted by PTX instructions, so no toolkit header is needed.
#pragma once

#include "common/hash.h"

namespace distgnn {

struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};

template <class T>
struct Accumulator {
  using type = float;
};
template <>
struct Accumulator<double> {
  using type = double;
};
// The type in which values of T are computed.
template <class T>
using Acc = typename Accumulator<T>::type;

__device__ __forceinline__ float widen(float x) { return x; }
__device__ __forceinline__ double widen(double x) { return x; }
__device__ __forceinline__ float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
__device__ __forceinline__ float widen(f16 x) {
#if defined(__CUDA_ARCH__)
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  return __builtin_bit_cast(_Float16, x.bits);
#endif
}

// Rounds to the nearest T, ties to even.
template <class T>
__device__ __forceinline__ T narrow(Acc<T> x) {
  return x;
}
template <>
__device__ __forceinline__ f16 narrow<f16>(float x) {
  f16 rounded;
#if defined(__CUDA_ARCH__)
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
#else
  rounded.bits = __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
#endif
  return rounded;
}
template <>
__device__ __forceinline__ bf16 narrow<bf16>(float x) {
  bf16 rounded;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
#else
  const u32 bits = __float_as_uint(x);
  rounded.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  return rounded;
}

// A product that is rounded before use. The compiler would otherwise fuse it into some later sums and not others.
__device__ __forceinline__ float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// V neighbouring numbers, which one instruction moves.
template <class T, int V>
struct alignas(sizeof(T) * V) Pack {
  T at[V];
};

template <int V, class T>
__device__ __forceinline__ Pack<T, V> load(const T* from) {
  return *reinterpret_cast<const Pack<T, V>*>(from);
}

template <int V, class T>
__device__ __forceinline__ void store(T* to, Pack<T, V> pack) {
  *reinterpret_cast<Pack<T, V>*>(to) = pack;
}

}  // namespace distgnn
