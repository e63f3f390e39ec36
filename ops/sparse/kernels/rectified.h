// A linear layer with ReLU and dropout, and the product with its mostly zero gradient. Both are float32.
#pragma once

#include "sparse/dropout_rule.h"
#include "sparse/kernels/vec.h"

namespace distgnn::sparse {
namespace {

constexpr int kLanes = kVectorBytes / sizeof(float);
using Floats = Vec<float, kLanes>;
using Flags = Vec<i32, kLanes>;

// The sums of a panel, or of a strip, take nearly all registers, and a strip's 64 rows fit the first-level cache.
constexpr int kPanelVectors = kLanes == 16 ? 4 : 2, kPanel = kPanelVectors * kLanes;
constexpr int kStripVectors = kLanes == 16 ? 7 : kMaxStripVectors;

DISTGNN_INLINE u64 bits_of(Flags flags) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(bits_as<__m512i>(flags));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(bits_as<__m256>(flags));
#else
  u64 bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= flags[i] & 1 << i;
  return bits;
#endif
}

// Not inlined, so that what follows it takes none of its registers.
__attribute__((noinline)) void multiply_panel(const float* const* rows, const float* panel, i64 depth, float* out) {
  const float* x[kPanelRows];
  Floats sums[kPanelRows][kPanelVectors];
  DISTGNN_UNROLL for (int r = 0; r < kPanelRows; ++r) {
    x[r] = rows[r];
    DISTGNN_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = load<kLanes>(panel + v * kLanes);
  }
#pragma GCC unroll 4
  for (i64 k = 0; k < depth; ++k) {
    panel += kPanel;
    Floats weights[kPanelVectors];
    DISTGNN_UNROLL for (int v = 0; v < kPanelVectors; ++v) weights[v] = load<kLanes>(panel + v * kLanes);
    DISTGNN_UNROLL for (int r = 0; r < kPanelRows; ++r) {
      const Floats factor = splat<Floats>(x[r][k]);
      DISTGNN_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = multiply_add(factor, weights[v], sums[r][v]);
    }
  }
  DISTGNN_UNROLL for (int r = 0; r < kPanelRows; ++r) {
    DISTGNN_UNROLL for (int v = 0; v < kPanelVectors; ++v) store<kLanes>(out + r * kPanel + v * kLanes, sums[r][v]);
  }
}

DISTGNN_INLINE void finish_row(const PanelRun& run, i64 row, float* sums) {
  alignas(64) i32 kept[kPanel];
  if (run.row_keys) {
    const u64 key = run.row_keys[row];
    const u32 first = run.column, threshold = run.threshold;
#pragma GCC unroll 1  // or it is unrolled before it can be vectorised
    for (u32 i = 0; i < kPanel; ++i) kept[i] = -i32(dropout_keeps(key, first + i, threshold));
  }
  float* out = run.out + row * run.out_dim + run.column;
  const bool whole = run.column + kPanel <= run.out_dim;
  u64 bits = 0;
  DISTGNN_UNROLL for (int i = 0; i < kPanel; i += kLanes) {
    const Floats sum = load<kLanes>(sums + i);
    Flags passes = ~(sum <= 0);  // NaN does
    if (run.row_keys) passes &= read<Flags>(kept + i);
    write((whole ? out : sums) + i, bits_as<Flags>(sum * run.scale) & passes);
    bits |= bits_of(passes) << i;
  }
  if (!whole) __builtin_memcpy(out, sums, (run.out_dim - run.column) * sizeof(float));
  u64& word = run.passed[row * run.words + run.column / 64];
  word = run.column % 64 == 0 ? bits : word | bits << run.column % 64;
}

DISTGNN_INLINE void store_row(const PanelRun& run, i64 row, const float* sums) {
  float* out = run.out + row * run.out_dim + run.column;
  if (run.column + kPanel <= run.out_dim) __builtin_memcpy(out, sums, kPanel * sizeof(float));
  else __builtin_memcpy(out, sums, (run.out_dim - run.column) * sizeof(float));
}

void rectified_panel(const PanelRun& given) {
  const PanelRun run = given;  // stores cannot alias a local
  const char* ahead = static_cast<const char*>(run.ahead);
  for (i64 first = 0; first < run.rows; first += kPanelRows) {
    const i64 rows = run.rows - first < kPanelRows ? run.rows - first : kPanelRows;
    const float* x[kPanelRows];
    DISTGNN_UNROLL for (int r = 0; r < kPanelRows; ++r) {
      const i64 row = first + (r < rows ? r : 0);
      x[r] = run.x + row * run.depth;
      prefetch(run.out + row * run.out_dim + run.column, kPanel * sizeof(float));
    }
    for (i64 line = 0; line < run.lines_ahead; ++line, ahead += 64) __builtin_prefetch(ahead, 0, 2);
    alignas(64) float sums[kPanelRows * kPanel];
    multiply_panel(x, run.panel, run.depth, sums);
    for (i64 r = 0; r < rows; ++r) {
      if (run.passed) finish_row(run, first + r, sums + r * kPanel);
      else store_row(run, first + r, sums + r * kPanel);
    }
  }
}

template <int N>
void add_picked(const PickedRun& given) {
  const PickedRun run = given;
  for (i64 r = 0; r < run.rows; ++r) {
    float* out = run.sums + r * N * kLanes;
    const float* factors = run.factors + r * run.stride;
    DISTGNN_UNROLL for (int line = 0; line < 4; ++line) __builtin_prefetch(factors + 2 * run.stride + 16 * line);
    for (const Upcoming& next : run.ahead) {
      for (i64 line = 0; line < next.lines; ++line) __builtin_prefetch(next.data + (r * next.lines + line) * 16, 0, 2);
    }
    Floats sums[N];
    DISTGNN_UNROLL for (int v = 0; v < N; ++v) sums[v] = load<kLanes>(out + v * kLanes);
    for (u64 picks = run.picks[r]; picks; picks &= picks - 1) {
      const u64 k = u32(__builtin_ctzll(picks));
      const Floats factor = splat<Floats>(factors[k]);
      const float* row = run.strip + k * N * kLanes;
      asm("" : "+r"(row));  // one base register: on Intel, an indexed address costs each product a further slot
      DISTGNN_UNROLL for (int v = 0; v < N; ++v)
        sums[v] = multiply_add(factor, load<kLanes>(row + v * kLanes), sums[v]);
    }
    DISTGNN_UNROLL for (int v = 0; v < N; ++v) store<kLanes>(out + v * kLanes, sums[v]);
  }
}

// Interleaving each row with the one half a square below it, twice over, transposes the square.
DISTGNN_INLINE void transpose_square(const float* from, i64 stride, float* to) {
  using Four = Vec<float, 4>;
  Four rows[4];
  DISTGNN_UNROLL for (int r = 0; r < 4; ++r) rows[r] = load<4>(from + r * stride);
  DISTGNN_UNROLL for (int round = 0; round < 2; ++round) {
    const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = Four{a[0], c[0], a[1], c[1]}, rows[1] = Four{a[2], c[2], a[3], c[3]};
    rows[2] = Four{b[0], d[0], b[1], d[1]}, rows[3] = Four{b[2], d[2], b[3], d[3]};
  }
  DISTGNN_UNROLL for (int r = 0; r < 4; ++r) store<4>(to + r * 64, rows[r]);
}

void transpose(const float* from, i64 rows, i64 columns, float* to) {
  const i64 whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (i64 first = 0; first < whole_columns; first += 16) {
    const i64 last = first + 16 < whole_columns ? first + 16 : whole_columns;
    for (i64 r = 0; r < whole_rows; r += 4) {
      for (i64 j = first; j < last; j += 4) transpose_square(from + r * columns + j, columns, to + j * 64 + r);
    }
  }
  for (i64 r = 0; r < rows; ++r) {
    for (i64 j = r < whole_rows ? whole_columns : 0; j < columns; ++j) to[j * 64 + r] = from[r * columns + j];
  }
}

template <int N = kStripVectors>
constexpr RectifiedKernels rectified_kernels() {
  if constexpr (N == 0) {
    return {kLanes, kPanel, kStripVectors, rectified_panel, transpose, {}};
  } else {
    RectifiedKernels kernels = rectified_kernels<N - 1>();
    kernels.add_picked[N - 1] = add_picked<N>;
    return kernels;
  }
}

}  // namespace
}  // namespace distgnn::sparse
