// The sparse ops' arguments, as distgnn/ops/cuda/operands.py packs them, and reading indices without trusting them.
#pragma once

#include "cuda/numbers.h"

namespace distgnn {

constexpr int kBlock = 128;  // threads, in every launch of these kernels
constexpr unsigned kWholeWarp = 0xffffffffu;

__device__ __forceinline__ i64 thread_id() { return i64(blockIdx.x) * kBlock + threadIdx.x; }

// A vector of 32- or 64-bit integers. A null one is 0, 1, 2 and so on.
struct Index {
  const void* data;
  i64 stride, wide;

  __device__ __forceinline__ i64 operator[](i64 i) const {
    if (!data) return i;
    return wide ? static_cast<const i64*>(data)[i * stride] : static_cast<const i32*>(data)[i * stride];
  }

  // Several at once, with the branches outside the loops so that the loads overlap.
  template <int N>
  __device__ __forceinline__ void read(const i64 (&at)[N], i64 (&to)[N]) const {
    if (!data)
      for (int n = 0; n < N; ++n) to[n] = at[n];
    else if (wide)
      for (int n = 0; n < N; ++n) to[n] = static_cast<const i64*>(data)[at[n] * stride];
    else
      for (int n = 0; n < N; ++n) to[n] = static_cast<const i32*>(data)[at[n] * stride];
  }
};

// [rows, heads, width], each row contiguous.
template <class T>
struct Dense {
  const T* data;
  i64 stride;
};

// [entries, heads]. Null ones are all 1.
template <class A>
struct Values {
  const A* data;
  i64 entry_stride, head_stride;

  __device__ __forceinline__ A at(i64 entry, i64 head) const {
    return data ? data[entry * entry_stride + head * head_stride] : A(1);
  }
};

// In the order of _FAULTS in faults.py.
enum Fault { kBadRow, kBadColumn, kBadOffsets };

struct Span {
  i64 begin, end;
};

// Where a matrix has entries. If it has any, it has a row and a column, so 0 can stand in for a bad index.
struct Pattern {
  const i64* indptr;  // [num_rows + 1] for CSR, or else null
  Index rows;         // [entries], in any order, unless CSR
  Index cols;
  i64 num_rows, num_cols, entries;
  i64* faults;  // in the host's memory: for each Fault, 0 or one more than a place where it was found

  __device__ __forceinline__ void report(Fault fault, i64 place) const { faults[fault] = place + 1; }

  __device__ __forceinline__ i64 checked(i64 index, i64 limit, Fault fault, i64 entry) const {
    if (u64(index) < u64(limit)) return index;
    report(fault, entry);
    return 0;
  }

  __device__ __forceinline__ i64 column_of(i64 entry) const {
    return checked(cols[entry], num_cols, kBadColumn, entry);
  }

  // A CSR row's entries; none, if its offsets are bad.
  __device__ __forceinline__ Span span_of(i64 row) const {
    const i64 begin = indptr[row], end = indptr[row + 1];
    const bool ordered = 0 <= begin && begin <= end && end <= entries;
    if (ordered && (row > 0 || begin == 0) && (row < num_rows - 1 || end == entries)) return {begin, end};
    report(kBadOffsets, row);
    return {0, 0};
  }

  // In CSR this is a binary search. Neighbouring entries share all but its last steps, so it runs from the cache.
  __device__ __forceinline__ i64 row_of(i64 entry) const {
    if (!indptr) return checked(rows[entry], num_rows, kBadRow, entry);
    i64 row = 0;
    for (i64 size = num_rows; size > 1;) {
      const i64 half = size >> 1;
      if (indptr[row + half] <= entry) row += half;
      size -= half;
    }
    return row;
  }

  // For kernels that go by entries, and so would not notice bad offsets. Every thread of the grid calls it.
  __device__ __forceinline__ void check_offsets() const {
    if (!indptr) return;
#pragma unroll 1
    for (i64 row = thread_id(); row < num_rows; row += i64(gridDim.x) * kBlock) span_of(row);
  }
};

}  // namespace distgnn
