// The samplers' threads. Unlike OpenMP's they sleep between batches, which leaves the cores to the trainers, and
// they survive fork().
#pragma once

#include <algorithm>
#include <functional>

#include "common/hash.h"

namespace distgnn {

// Runs task(0) ... task(count - 1) on up to `threads` threads, the caller's among them, and rethrows the error of
// the lowest task that had one. Each calling thread has its own pool, so calls may overlap. They may not nest.
void parallel_for(int threads, i64 count, const std::function<void(i64)>& task);

// The same over [0, size), as task(begin, end) for ranges of `grain`.
template <class Task>
void parallel_ranges(int threads, i64 size, i64 grain, const Task& task) {
  parallel_for(threads, (size + grain - 1) / grain, [&](i64 i) { task(i * grain, std::min(size, (i + 1) * grain)); });
}

}  // namespace distgnn
