// What every op needs around its kernel: the choice of kernel, threads and memory.
#pragma once

#include <cstdlib>
#include <functional>
#include <memory>

#include "sparse/kernels/table.h"

namespace distgnn::sparse {

// Those of active_isa().
const Kernels& kernels();

// Those with the longest vectors that fit in `width` > 0 columns.
const LaneKernels& kernels_for(Dtype dtype, i64 width);

constexpr i64 size_of(Dtype dtype) { return dtype == Dtype::f64 ? 8 : dtype == Dtype::f32 ? 4 : 2; }
constexpr i64 accumulator_size(Dtype dtype) { return dtype == Dtype::f64 ? 8 : 4; }
constexpr i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }

inline const void* advance(const void* p, i64 bytes) { return static_cast<const char*>(p) + bytes; }
inline void* advance(void* p, i64 bytes) { return static_cast<char*>(p) + bytes; }

// Runs tasks 0 to n - 1 on the OpenMP threads that torch also uses. If some throw, the first of them does so here.
void parallel_tasks(i64 n, int threads, const std::function<void(i64 task)>& run);

// Covers [0, n) with ranges, each worth a thread's while if an item touches `columns` numbers. Where they begin
// depends on `threads`, so no result may.
void parallel_ranges(i64 n, i64 columns, int threads, const std::function<void(i64 begin, i64 end)>& run);

// Asks for huge pages under a large array that is about to be filled: faulting in small ones can outlast the op.
void prefer_huge_pages(void* data, i64 bytes);

// Moves an input onto huge pages, if it is large and will be read at random many times over: with small ones, nearly
// every row misses the TLB. Its contents and address stay the same, and where the kernel cannot, nothing happens.
void prepare_random_reads(const void* data, i64 rows, i64 row_bytes, i64 reads);

// Uninitialised working memory, aligned to a cache line. It is null for 0 bytes.
class Scratch {
 public:
  explicit Scratch(i64 bytes);

  template <class T = void>
  T* as() const { return static_cast<T*>(data_.get()); }

 private:
  std::unique_ptr<void, void (*)(void*)> data_;
};

}  // namespace distgnn::sparse
