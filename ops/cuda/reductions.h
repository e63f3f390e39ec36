// What one column of a row has seen of its messages. Each state can take a message, merge with a state that saw other
// messages, and be fetched from another lane; so a row may be split among lanes and among warps in any way.
// A message that is not `real` pads a batch of loads, and changes nothing.
#pragma once

#include "cuda/matrix.h"

namespace distgnn {

// In the order of REDUCTIONS in primitives.py.
enum Reduce { kSum, kMean, kMax, kMin, kVar, kStd, kReductions };

template <class T>
__device__ __forceinline__ T across(T value, int distance) {
  return __shfl_xor_sync(kWholeWarp, value, distance);
}

// Sum and mean.
template <class A>
struct Sum {
  static constexpr int kGives = 1 << kSum | 1 << kMean;
  A total = 0;

  __device__ __forceinline__ void take(A value, A weight, i64, bool real) {
    const A next = total + value * weight;
    total = real ? next : total;
  }
  __device__ __forceinline__ void merge(const Sum& other) { total += other.total; }
  __device__ __forceinline__ Sum from_lane(int distance) const { return {across(total, distance)}; }
  __device__ __forceinline__ A result(int reduce, i64 count) const { return reduce == kSum ? total : total / A(count); }
  __device__ __forceinline__ i64 winner(int) const { return -1; }
};

// The largest of Sign * message, and the first position that gave it. NaN beats everything.
template <class A, int Sign>
struct Extreme {
  static constexpr int kGives = 1 << (Sign > 0 ? kMax : kMin);
  A best = 0;
  i64 position = -1;

  __device__ __forceinline__ static bool beats(A a, A b) { return (Sign > 0 ? !(a <= b) : !(a >= b)) && b == b; }

  // Positions must rise.
  __device__ __forceinline__ void take(A value, A weight, i64 at, bool real) {
    const A message = rounded_product(value, weight);
    const bool wins = real & ((position < 0) | beats(message, best));
    best = wins ? message : best;
    position = wins ? at : position;
  }
  __device__ __forceinline__ void merge(const Extreme& other) {
    if (other.position < 0) return;
    if (position < 0 || beats(other.best, best) || (!beats(best, other.best) && other.position < position))
      *this = other;
  }
  __device__ __forceinline__ Extreme from_lane(int distance) const {
    return {across(best, distance), across(position, distance)};
  }
  __device__ __forceinline__ A result(int, i64) const { return best; }
  __device__ __forceinline__ i64 winner(int) const { return position; }
};

template <class A>
using Max = Extreme<A, 1>;
template <class A>
using Min = Extreme<A, -1>;

// Every reduction at once. The variance is by Welford's method, and merges by Chan's.
template <class A>
struct Statistics {
  static constexpr int kGives = (1 << kReductions) - 1;
  Max<A> largest;
  Min<A> smallest;
  i64 seen = 0;
  A total = 0, center = 0, squares = 0;

  __device__ __forceinline__ void take(A value, A weight, i64 at, bool real) {
    largest.take(value, weight, at, real);
    smallest.take(value, weight, at, real);
    if (!real) return;
    const A message = rounded_product(value, weight), delta = message - center;
    total += message;
    center += delta / A(++seen);
    squares += delta * (message - center);
  }
  __device__ __forceinline__ void merge(const Statistics& other) {
    if (other.seen == 0) return;
    largest.merge(other.largest);
    smallest.merge(other.smallest);
    const A delta = other.center - center, shift = delta * (A(other.seen) / A(seen + other.seen));
    total += other.total;
    center += shift;
    squares += other.squares + A(seen) * delta * shift;
    seen += other.seen;
  }
  __device__ __forceinline__ Statistics from_lane(int distance) const {
    return {largest.from_lane(distance), smallest.from_lane(distance), across(seen, distance),
            across(total, distance),     across(center, distance),     across(squares, distance)};
  }
  __device__ __forceinline__ A result(int reduce, i64 count) const {
    if (reduce == kMax || reduce == kMin) return reduce == kMax ? largest.best : smallest.best;
    if (reduce == kSum || reduce == kMean) return reduce == kSum ? total : total / A(count);
    return reduce == kVar ? squares / A(count) : sqrt(squares / A(count));
  }
  __device__ __forceinline__ i64 winner(int reduce) const {
    return reduce == kMax ? largest.position : smallest.position;
  }
};

// What a softmax needs, in one pass: as "max" the top score, and as "sum" the sum of exp(score - top).
template <class A>
struct Exponentials {
  static constexpr int kGives = 1 << kSum | 1 << kMax;
  // The lowest finite number, since -inf minus -inf would be NaN.
  A top = sizeof(A) == 4 ? A(-0x1.fffffep127f) : A(-0x1.fffffffffffffp1023), total = 0;

  __device__ __forceinline__ void take(A score, A, i64, bool real) { merge({real ? score : top, A(real)}); }
  __device__ __forceinline__ void merge(const Exponentials& other) {
    const A higher = other.top > top ? other.top : top;
    total = total * exp(top - higher) + other.total * exp(other.top - higher);
    top = higher;
  }
  __device__ __forceinline__ Exponentials from_lane(int distance) const {
    return {across(top, distance), across(total, distance)};
  }
  __device__ __forceinline__ A result(int reduce, i64) const { return reduce == kMax ? top : total; }
  __device__ __forceinline__ i64 winner(int) const { return -1; }
};

}  // namespace distgnn
