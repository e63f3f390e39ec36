// The CPU sparse ops, on pointers and sizes.
//
// Callers see to shapes and dtypes. The contents of index arrays are checked here, as they are read: a bad index
// throws std::out_of_range and bad offsets std::invalid_argument. No result depends on the number of threads.
#pragma once

#include <optional>
#include <vector>

#include "sparse/kernels/table.h"
#include "sparse/own_entries_rule.h"

namespace distgnn::sparse {

// A vector of 32- or 64-bit integers, with any stride.
struct Index {
  const void* data;
  i64 stride;
  bool wide;

  i64 operator[](i64 i) const {
    return wide ? static_cast<const i64*>(data)[i * stride] : static_cast<const i32*>(data)[i * stride];
  }
};

// Where a sparse matrix has entries.
struct Pattern {
  i64 num_rows, num_cols, entries;
  const i64* indptr;           // [num_rows + 1] for CSR, or else null
  Index rows;                  // [entries], in any order, unless CSR
  std::optional<Index> cols;   // [entries]; without it, entry e is in column e
};

// [rows, heads, width], each row contiguous.
struct Dense {
  const void* data;
  Dtype dtype;
  i64 stride, heads, width;

  i64 columns() const { return heads * width; }
};

// [entries, heads] in the accumulator type, with any strides.
struct Values {
  const void* data;
  i64 entry_stride, head_stride;
};

// out[row, k] = reductions[k] over the row's entries e of values[e] * x[cols[e]], or 0 if there are none.
struct Product {
  Pattern pattern;
  std::optional<Values> values;
  Dense x;
  std::vector<Reduce> reductions;  // distinct
  void* out;                       // [num_rows, reductions, heads, width]
  i64* arg;  // null, or the same with max and min alone: the first entry that gave the result, or -1
};

// With `order`, the pattern's k-th entry in CSR order is entry order[k] of cols and values.
void spmm_csr(const Product& product, const std::optional<Index>& order, int threads);
void spmm_coo(const Product& product, int threads);

// `offsets` stands for the pattern's indptr. Returns false, and leaves the product to spmm_csr, unless it is a narrow
// sum or mean whose offsets and indices are all valid.
bool spmm_narrow(const Product& product, const Index& offsets, int threads);

// out[e, h] = a[rows[e], h] . b[cols[e], h], in the accumulator type.
void sddmm(const Pattern& pattern, const Dense& a, const Dense& b, void* out, int threads);

// out[e] = x[e] - by[rows[e]], or x[e] / by[rows[e]]. All are contiguous float32 or float64, and out may be x.
void shift_rows(const Pattern& pattern, const Dense& x, const void* by, bool divide, void* out, int threads);

// The row of each entry of a CSR pattern.
template <class Row>
void expand_rows(const Pattern& pattern, Row* rows, int threads);

// Fills the results in `own` from CSR with cols and no more rows than columns. With `places`, column c becomes
// places[c], which is not checked.
template <class A>
void add_own_entries(const Pattern& pattern, const std::optional<Index>& places, const OwnEntries<A>& own, int threads);

// A stable sort of the entries by row: row r has entries order[indptr[r]:indptr[r + 1]].
template <class Position>
void sort_rows(const Pattern& pattern, i64* indptr, Position* order, int threads);

// COO to CSR with sorted columns and repeats added up. Returns how many entries are left.
template <class A>
i64 coalesce(const Pattern& pattern, const A* values, i64* indptr, i64* cols, A* sums, int threads);

// out = x / (1 - p), but 0 where dropout_rule.h drops an element or where gate <= 0.
void dropout(const Dense& x, const std::optional<Dense>& gate, const Index& nodes, i64 rows, u64 block_key, u64 site,
             double p, void* out, int threads);

}  // namespace distgnn::sparse
