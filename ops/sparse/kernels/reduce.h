// Reductions over the entries of CSR rows, with a tile of N vectors of L columns held in registers.
#pragma once

#include "sparse/kernels/vec.h"

namespace distgnn::sparse {
namespace {

template <int L, int N>
DISTGNN_INLINE i64 vector_offset(int n, i64 last_vector) { return n == N - 1 ? last_vector : n * L; }

template <class T, int L>
DISTGNN_INLINE void emit(void* out, bool unrounded, i64 at, Vec<Acc<T>, L> v) {
  if (sizeof(T) == sizeof(Acc<T>) || unrounded) store<L>(static_cast<Acc<T>*>(out) + at, v);
  else store<L>(static_cast<T*>(out) + at, v);
}

// One of sum and mean or, with Extreme, one of max and min. A min is the negated max of the negated messages.
template <class A, bool Extreme>
struct OneReduction {
  static constexpr A identity = Extreme ? -A(__builtin_inf()) : A(0);
  const bool second;  // mean, or min
  void* const out;
  const A sign;

  DISTGNN_INLINE explicit OneReduction(const RowRun& run)
      : second(run.out[Extreme ? kMin : kMean] != nullptr),
        out(run.out[(Extreme ? kMax : kSum) + second]),
        sign(Extreme && second ? -1 : 1) {}

  template <class V>
  DISTGNN_INLINE V operator()(V a, V b) const { return Extreme ? larger(a, b) : a + b; }
};

template <class T, int L, int N, bool Extreme>
void reduce_one(const RowRun& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  constexpr i64 bytes = N * L * sizeof(T), ahead = bytes > 128 ? kLookahead / 2 : kLookahead;
  // Independent chains hide the latency of an addition where a tile has too few vectors to do so.
  constexpr int chains = N == 1 ? 4 : 1;
  const RowRun run = given;  // stores to out cannot alias a local
  const T* x = static_cast<const T*>(run.x);
  const A* weights = static_cast<const A*>(run.weights);
  const OneReduction<A, Extreme> join(run);
  const V identity = splat<V>(join.identity);

  const auto take = [&](V* acc, i64 e) __attribute__((always_inline)) {
    // Rows are scattered over gigabytes, so fetch a few entries ahead, across row ends, to hide DRAM latency.
    prefetch(x + run.cols[e + ahead] * run.x_stride, bytes);
    const T* source = x + run.cols[e] * run.x_stride;
    const V weight = splat<V>(Extreme ? weights[e] * join.sign : weights[e]);
    DISTGNN_UNROLL for (int n = 0; n < N; ++n) {
      const V v = load<L>(source + vector_offset<L, N>(n, run.last_vector));
      acc[n] = Extreme ? larger(acc[n], v * weight) : multiply_add(v, weight, acc[n]);
    }
  };

  for (i64 row = 0; row < run.rows; ++row) {
    const i64 begin = run.indptr[row] - run.first, end = run.indptr[row + 1] - run.first;
    V acc[N];
    DISTGNN_UNROLL for (int n = 0; n < N; ++n) acc[n] = identity;
    i64 e = begin;
    if constexpr (chains > 1) {
      if (end - begin >= 16) {
        V chain[chains] = {identity, identity, identity, identity};
        for (; e + chains <= end; e += chains)
          for (int c = 0; c < chains; ++c) take(chain + c, e + c);
        acc[0] = join(join(chain[0], chain[1]), join(chain[2], chain[3]));
      }
    }
    for (; e < end; ++e) take(acc, e);

    if (Extreme) {
      DISTGNN_UNROLL for (int n = 0; n < N; ++n) acc[n] = end > begin ? acc[n] * join.sign : V{};
    } else if (join.second && end - begin > 1) {
      DISTGNN_UNROLL for (int n = 0; n < N; ++n) acc[n] /= A(end - begin);
    }
    const i64 at = row * run.out_stride + run.column;
    DISTGNN_UNROLL for (int n = 0; n < N; ++n)
      emit<T, L>(join.out, run.unrounded, at + vector_offset<L, N>(n, run.last_vector), acc[n]);
  }
}

// reduce_one for a single column, where the vectors run along the entries. All messages are formed first, so that a row
// of up to 16 takes no branch that depends on its length.
template <class T, bool Extreme>
void reduce_column(const RowRun& given) {
  using A = Acc<T>;
  constexpr int L = kVectorBytes / sizeof(A), step = 16;
  using V = Vec<A, L>;
  const RowRun run = given;
  const T* x = static_cast<const T*>(run.x);
  const A* weights = static_cast<const A*>(run.weights);
  const OneReduction<A, Extreme> join(run);
  const V identity = splat<V>(join.identity);

  A messages[kWindow + step], places[step];
  const i64 from = run.indptr[0] - run.first, to = run.indptr[run.rows] - run.first;
  if (run.plain && run.x_stride == 1) {
    for (i64 e = from; e < to; ++e) messages[e] = load<1>(x + e) * join.sign;
  } else if (run.x_stride == 1) {
    i64 e = from;
    for (; e + L <= to; e += L) {
      V v{};
      DISTGNN_UNROLL for (int i = 0; i < L; ++i) v[i] = load<1>(x + run.cols[e + i]);
      store<L>(messages + e, v * load<L>(weights + e) * join.sign);
    }
    for (; e < to; ++e) messages[e] = load<1>(x + run.cols[e]) * weights[e] * join.sign;
  } else {
    for (i64 e = from; e < to; ++e) messages[e] = load<1>(x + run.cols[e] * run.x_stride) * weights[e] * join.sign;
  }
  for (int i = 0; i < step; ++i) messages[to + i] = 0, places[i] = i;

  for (i64 row = 0; row < run.rows; ++row) {
    const i64 count = run.indptr[row + 1] - run.indptr[row];
    const A* next = messages + (run.indptr[row] - run.first);
    V acc = identity;
    i64 left = count;
    for (; left > step; left -= step, next += step) {
      V part = load<L>(next);
      for (int i = L; i < step; i += L) part = join(part, load<L>(next + i));
      acc = join(acc, part);
    }
    for (int i = 0; i < step; i += L) acc = join(acc, load<L>(places + i) < A(left) ? load<L>(next + i) : identity);
    A result = fold_lanes<A, L>(acc, join);
    if (Extreme) result = count ? result * join.sign : 0;
    else if (join.second) result /= A(count + (count == 0));
    emit<T, 1>(join.out, run.unrounded, row * run.out_stride + run.column, result);
  }
}

template <class T, int L>
DISTGNN_INLINE void write_winners(i64* arg, Vec<Int<T>, L> where, i64 first) {
  Int<T> positions[L];
  write(positions, where);
  for (int i = 0; i < L; ++i) arg[i] = positions[i] + first;
}

// One of max and min, with the first entry that gave it. Without the other statistics, wider tiles fit in registers.
template <class T, int L, int N>
void reduce_with_winner(const RowRun& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  using I = Vec<Int<T>, L>;
  const RowRun run = given;
  const T* x = static_cast<const T*>(run.x);
  const A* weights = static_cast<const A*>(run.weights);
  const OneReduction<A, true> join(run);
  for (i64 row = 0; row < run.rows; ++row) {
    const i64 begin = run.indptr[row] - run.first, end = run.indptr[row + 1] - run.first;
    V best[N];
    I where[N];
    DISTGNN_UNROLL for (int n = 0; n < N; ++n) best[n] = splat<V>(join.identity), where[n] = I{};
    for (i64 e = begin; e < end; ++e) {
      prefetch(x + run.cols[e + kLookahead / 2] * run.x_stride, N * L * sizeof(T));
      const T* source = x + run.cols[e] * run.x_stride;
      const V weight = splat<V>(weights[e] * join.sign);
      const I position = splat<I>(Int<T>(e - begin));
      DISTGNN_UNROLL for (int n = 0; n < N; ++n) {
        const V v = load<L>(source + vector_offset<L, N>(n, run.last_vector)) * weight;
        where[n] = v > best[n] ? position : where[n];
        best[n] = larger(best[n], v);
      }
    }
    const i64 first = end > begin ? run.indptr[row] : -1;
    DISTGNN_UNROLL for (int n = 0; n < N; ++n) {
      const i64 column = run.column + vector_offset<L, N>(n, run.last_vector);
      emit<T, L>(join.out, run.unrounded, row * run.out_stride + column, end > begin ? best[n] * join.sign : V{});
      write_winners<T, L>(run.arg[join.second] + row * run.arg_stride + column, where[n], first);
    }
  }
}

// What a vector of columns has seen of a row's messages.
template <class T, int L, bool Extremes, bool Moments>
struct Statistics {
  using A = Acc<T>;
  using V = Vec<A, L>;
  using I = Vec<Int<T>, L>;

  V sum{}, center{}, squares{};
  V best[2] = {splat<V>(-A(__builtin_inf())), splat<V>(-A(__builtin_inf()))};  // max, and negated min
  I where[2] = {};

  // `share` is 1 / (position + 1).
  DISTGNN_INLINE void take(V message, Int<T> position, A share) {
    sum += message;
    if constexpr (Moments) {  // Welford's method
      const V delta = message - center;
      center = multiply_add(delta, splat<V>(share), center);
      squares = multiply_add(delta, message - center, squares);
    }
    if constexpr (Extremes) {
      for (int k = 0; k < 2; ++k) {
        const V v = k ? -message : message;
        where[k] = v > best[k] ? splat<I>(position) : where[k];
        best[k] = larger(best[k], v);
      }
    }
  }

  DISTGNN_INLINE void finish(const RowRun& run, i64 row, i64 column) const {
    const i64 count = run.indptr[row + 1] - run.indptr[row];
    const A divisor = count ? count : 1;
    const auto put = [&](Reduce reduce, V v) __attribute__((always_inline)) {
      emit<T, L>(run.out[reduce], run.unrounded, row * run.out_stride + column, v);
    };
    if (run.out[kSum]) put(kSum, sum);
    if (run.out[kMean]) put(kMean, sum / divisor);
    if constexpr (Moments) {
      if (run.out[kVar]) put(kVar, squares / divisor);
      if (run.out[kStd]) put(kStd, square_root<A, L>(squares / divisor));
      if (run.out[kCenter]) put(kCenter, center);
    }
    if constexpr (Extremes) {
      if (run.out[kMax]) put(kMax, count ? best[0] : V{});
      if (run.out[kMin]) put(kMin, count ? -best[1] : V{});
      for (int k = 0; k < 2; ++k) {
        if (!run.arg[k]) continue;
        write_winners<T, L>(run.arg[k] + row * run.arg_stride + column, where[k], count ? run.indptr[row] : -1);
      }
    }
  }
};

// Any set of reductions, from one read of each message.
template <class T, int L, int N, bool Extremes, bool Moments>
void reduce_several(const RowRun& run) {
  using A = Acc<T>;
  const T* x = static_cast<const T*>(run.x);
  const A* weights = static_cast<const A*>(run.weights);
  for (i64 row = 0; row < run.rows; ++row) {
    const i64 begin = run.indptr[row] - run.first, end = run.indptr[row + 1] - run.first;
    Statistics<T, L, Extremes, Moments> seen[N];
    for (i64 e = begin; e < end; ++e) {
      prefetch(x + run.cols[e + kLookahead] * run.x_stride, N * L * sizeof(T));
      const T* source = x + run.cols[e] * run.x_stride;
      const Int<T> position = e - begin;
      const A share = A(1) / A(position + 1);
      DISTGNN_UNROLL for (int n = 0; n < N; ++n)
        seen[n].take(load<L>(source + vector_offset<L, N>(n, run.last_vector)) * weights[e], position, share);
    }
    seen[0].finish(run, row, run.column + vector_offset<L, N>(0, run.last_vector));
    if constexpr (N == 2) seen[1].finish(run, row, run.column + run.last_vector);
    static_assert(N <= 2, "more statistics would not fit in registers");
  }
}

}  // namespace
}  // namespace distgnn::sparse
