// The inner loops of the sparse ops, as a table of functions for each instruction set.
//
// Kernels neither allocate, nor check, nor start threads: the code that calls them has done that. This header holds
// plain data only. An inline function here would be compiled for every instruction set, and the linker could hand the
// AVX-512 copy to a CPU without it.
#pragma once

#include "common/hash.h"

namespace distgnn::sparse {

// Arithmetic is in float64 for f64 and in float32 for the others: "the accumulator type".
enum class Dtype { f32, f64, bf16, f16 };

// kCenter is Welford's running mean, which only the merging of a long row's pieces asks for.
enum Reduce { kSum, kMean, kMax, kMin, kVar, kStd, kCenter, kReductions };

// The most entries that a kernel is given at once: their indices stay in the first-level cache.
constexpr i64 kWindow = 1024;

// Kernels prefetch for entries up to this far past the last one that they were given, so index arrays extend that far.
constexpr i64 kLookahead = 32;

// Consecutive rows of a CSR product, on one tile of columns. Strides are in elements throughout.
struct RowRun {
  const i64* indptr;  // [rows + 1]
  i64 rows;
  i64 first;            // the entry that cols[0] and weights[0] belong to
  const i64* cols;
  const void* weights;  // accumulator type
  const void* x;        // at the tile's first column
  i64 x_stride;
  i64 last_vector;      // its offset in the tile: it overlaps the one before when the width is ragged
  void* out[kReductions];  // at the run's first row and column 0; null where not wanted
  i64* arg[2];             // the entries that gave the max and the min, or null
  i64 out_stride, arg_stride, column;
  bool unrounded;  // out has the accumulator type
  bool plain;      // cols are 0, 1, 2 and so on, and every weight is 1
};

// Entries in any order, added to or compared with the rows of `acc`.
struct ScatterRun {
  i64 entries;
  const i64 *rows, *cols;
  const void* weights;  // accumulator type
  const void* x;
  i64 x_stride, width;
  void* acc;    // [rows, width], accumulator type; a min is kept negated
  i64* counts;  // or null
  Reduce reduce;
  bool prefetch;
};

// out[e, h] = a[rows[e], h] . b[cols[e], h]
struct DotRun {
  i64 entries;
  const i64 *rows, *cols;
  const void *a, *b;
  i64 a_stride, b_stride, heads, width;
  void* out;  // accumulator type
  bool rows_sorted;
};

struct DropoutRow {
  const void *x, *gate;  // gate may be null
  void* out;
  i64 width;
  u64 row_key;
  u32 threshold;
  double scale;
};

// A few rows of x times one panel of a layer's columns, then ReLU and dropout.
struct PanelRun {
  i64 rows, depth, column, out_dim, words;
  const float* x;       // [rows, depth]
  const float* panel;   // [1 + depth, panel]: the bias, then the weights
  float* out;           // [rows, out_dim]
  u64* passed;          // [rows, words]; a word's panels must come in order. Null for the product alone.
  const u64* row_keys;  // null without dropout
  u32 threshold;
  float scale;
  const void* ahead;  // to prefetch, lines_ahead cache lines for each kPanelRows rows
  i64 lines_ahead;
};

// Memory to prefetch, so many cache lines for each row of a run.
struct Upcoming {
  const float* data;
  i64 lines;
};

// sums[r] += factors[r * stride + k] * strip[k], for each bit k that is set in picks[r].
struct PickedRun {
  i64 rows;
  const u64* picks;
  const float* factors;
  i64 stride;
  const float* strip;  // [64, width], where width is the kernel's vectors
  float* sums;         // [rows, width]
  Upcoming ahead[2];
};

constexpr int kPanelRows = 6, kMaxStripVectors = 13;

struct RectifiedKernels {
  i64 lanes, panel, strip_vectors;
  void (*forward)(const PanelRun&);
  void (*transpose)(const float* from, i64 rows, i64 columns, float* to);  // up to 64 rows, to [columns, 64]
  void (*add_picked[kMaxStripVectors])(const PickedRun&);  // by the strip's vectors, less one
};

constexpr int kMaxVectors = 8, kMaxDotVectors = 16;

// Kernels on vectors of one length. The first index counts a tile's vectors, less one; some tiles are null.
struct LaneKernels {
  i64 lanes;
  void (*sum[kMaxVectors])(const RowRun&);      // kSum or kMean alone
  void (*extreme[kMaxVectors])(const RowRun&);  // kMax or kMin alone, without arg
  void (*winner[kMaxVectors])(const RowRun&);   // the same with arg
  void (*several[3][kMaxVectors])(const RowRun&);  // anything with: 0 extremes, 1 moments, 2 both
  void (*scatter)(const ScatterRun&);
  void (*dot)(const DotRun&);
  void (*short_dot[kMaxDotVectors])(const DotRun&);  // one head of that many vectors
  void (*dropout)(const DropoutRow&);
};

struct TypedKernels {
  LaneKernels by_lanes[3];  // the widest vectors, 16 bytes, scalars
  void (*round)(const void* accumulators, void* out, i64 n);
};

struct Kernels {
  TypedKernels by_dtype[4];
  // Both return whether every index is in [0, limit).
  bool (*widen)(const i32* indices, i64 n, i64 limit, i64* out);
  bool (*in_range)(const i64* indices, i64 n, i64 limit);
  RectifiedKernels rectified;
};

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels;

}  // namespace distgnn::sparse
