#include "sparse/runtime.h"

#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <new>
#include <vector>

#include "common/isa.h"

namespace distgnn::sparse {
namespace {

// Up to this many numbers, a thread gains more from keeping to one range than from sharing out the work evenly.
constexpr i64 kSmallShare = 1 << 19;

struct alignas(64) Share {
  std::atomic<i64> next;
  i64 end;
};

// Linux's MADV_HUGEPAGE and MADV_COLLAPSE. Headers from before 6.1 lack the second.
constexpr int kAdviseHuge = 14, kAdviseCollapse = 25;

// Applies to the whole huge pages inside the range. It is only a hint, so failure is ignored.
void advise([[maybe_unused]] const void* data, [[maybe_unused]] i64 bytes, [[maybe_unused]] int advice) {
#if defined(__linux__)
  constexpr std::uintptr_t page = 2 << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = (address + page - 1) & ~(page - 1), end = (address + bytes) & ~(page - 1);
  if (end >= begin + 2 * page) madvise(reinterpret_cast<void*>(begin), end - begin, advice);
#endif
}

}  // namespace

const Kernels& kernels() {
#if defined(__x86_64__)
  if (active_isa() == Isa::avx512) return avx512_kernels;
  if (active_isa() == Isa::avx2) return avx2_kernels;
#endif
  return portable_kernels;
}

const LaneKernels& kernels_for(Dtype dtype, i64 width) {
  const LaneKernels* choice = kernels().by_dtype[static_cast<int>(dtype)].by_lanes;
  while (choice->lanes > width) ++choice;
  return *choice;
}

void parallel_tasks(i64 n, int threads, const std::function<void(i64)>& run) {
  if (n <= 1 || threads <= 1) {
    for (i64 task = 0; task < n; ++task) run(task);
    return;
  }
  std::atomic<i64> first_failed{n};
  std::exception_ptr error;
  const auto attempt = [&](i64 task) {
    if (task > first_failed.load(std::memory_order_relaxed)) return;
    try {
      run(task);
    } catch (...) {
#pragma omp critical(distgnn_first_error)
      if (task < first_failed) {
        first_failed = task;
        error = std::current_exception();
      }
    }
  };
  // A thread starts with its own share of the tasks, whose data the last op may have left in its cache.
  // Always the whole team, even for few tasks: libgomp ends the threads that a smaller one leaves out.
  if (n <= threads) {
#pragma omp parallel for schedule(static, 1) num_threads(threads) firstprivate(attempt)
    for (i64 task = 0; task < n; ++task) attempt(task);
  } else {
    std::vector<Share> shares(threads);
    for (int i = 0; i < threads; ++i) shares[i].next = n * i / threads, shares[i].end = n * (i + 1) / threads;
#pragma omp parallel num_threads(threads)
    for (int i = 0; i < threads; ++i) {
      Share& share = shares[(omp_get_thread_num() + i) % threads];
      for (i64 task; share.next < share.end && (task = share.next++) < share.end;) attempt(task);
    }
  }
  if (error) std::rethrow_exception(error);
}

void parallel_ranges(i64 n, i64 columns, int threads, const std::function<void(i64, i64)>& run) {
  const i64 cost = columns + 8;  // an item's own overhead is worth a few columns
  const i64 share = divide_up(n, std::max(threads, 1));
  const i64 wanted = share <= kSmallShare / cost ? share : share / 8;
  const i64 size = std::clamp(wanted, divide_up(1 << 15, cost), divide_up(1 << 22, cost));
  parallel_tasks(divide_up(n, size), threads, [&](i64 task) { run(task * size, std::min(n, (task + 1) * size)); });
}

void prefer_huge_pages(void* data, i64 bytes) { advise(data, bytes, kAdviseHuge); }

void prepare_random_reads(const void* data, i64 rows, i64 row_bytes, i64 reads) {
  // The move copies the input, and then saves about a fifth of each read.
  if (rows * row_bytes >= 512 << 20 && reads >= 40 * rows) advise(data, rows * row_bytes, kAdviseCollapse);
}

Scratch::Scratch(i64 bytes) : data_(nullptr, std::free) {
  if (bytes <= 0) return;
  data_.reset(std::aligned_alloc(64, divide_up(bytes, 64) * 64));
  if (!data_) throw std::bad_alloc();
  prefer_huge_pages(data_.get(), bytes);
}

}  // namespace distgnn::sparse
