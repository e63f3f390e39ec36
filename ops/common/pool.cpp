#include "common/pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace distgnn {
namespace {

// Long enough to bridge the gaps between one batch's phases, which are shorter than a wake-up.
constexpr std::chrono::microseconds kSpin{200};

class Pool {
 public:
  const pid_t owner = getpid();

  ~Pool() {
    stop_ = true;
    notify(work_);
    for (auto& worker : workers_) worker.join();
  }

  void run(int threads, i64 count, const std::function<void(i64)>& task) {
    for (int i = static_cast<int>(workers_.size()); i < threads - 1; ++i)
      workers_.emplace_back([this, i] { serve(i); });
    task_ = &task;
    failed_task_ = count;
    if (std::ssize(shares_) != threads) shares_ = std::vector<Share>(threads);
    for (int i = 0; i < threads; ++i) shares_[i].next = count * i / threads, shares_[i].end = count * (i + 1) / threads;
    unfinished_ = count;
    helpers_ = threads - 1;
    unclaimed_ = count;
    notify(work_);
    drain(0);
    // This waits for claimed tasks only, never for a worker that the scheduler has not got round to.
    await(done_, [&] { return unfinished_ == 0; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  struct alignas(64) Share {
    std::atomic<i64> next;
    i64 end;
  };

  void serve(int index) {
    while (!stop_) {
      await(work_, [&] { return stop_ || (unclaimed_ > 0 && index < helpers_); });
      drain(index + 1);
    }
  }

  // A thread starts with its own share of the tasks, so that one phase's output is in its cache for the next.
  i64 take_task(size_t share) {
    for (;; ++share) {
      Share& from = shares_[share % shares_.size()];
      if (const i64 i = from.next++; i < from.end) return i;
    }
  }

  // A claim is the right to one task. It keeps run() from returning, so task_ and shares_ stay valid after it.
  void drain(int thread) {
    for (i64 left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      const i64 i = take_task(thread);
      try {
        (*task_)(i);
      } catch (...) {
        std::lock_guard guard(lock_);
        if (i < failed_task_) failed_task_ = i, error_ = std::current_exception();
      }
      if (--unfinished_ == 0) notify(done_);
      left = unclaimed_;
    }
  }

  template <class Ready>
  void await(std::condition_variable& signal, const Ready& ready) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (!ready()) {
      if (std::chrono::steady_clock::now() > deadline) {
        std::unique_lock guard(lock_);
        return signal.wait(guard, ready);
      }
      std::this_thread::yield();
    }
  }

  void notify(std::condition_variable& signal) {
    { std::lock_guard guard(lock_); }  // a waiter has now either seen the change or gone to sleep
    signal.notify_all();
  }

  const std::function<void(i64)>* task_ = nullptr;
  std::vector<Share> shares_;
  i64 failed_task_ = 0;
  std::exception_ptr error_;
  std::atomic<i64> unclaimed_{0}, unfinished_{0};
  std::atomic<int> helpers_{0};
  std::atomic<bool> stop_{false};
  std::mutex lock_;
  std::condition_variable work_, done_;
  std::vector<std::thread> workers_;
};

// A forked child inherits the pool but not its threads, so it can neither use nor join them.
struct DeleteIfOwned {
  void operator()(Pool* pool) const {
    if (pool->owner == getpid()) delete pool;
  }
};

}  // namespace

void parallel_for(int threads, i64 count, const std::function<void(i64)>& task) {
  if (threads <= 1 || count <= 1) {
    for (i64 i = 0; i < count; ++i) task(i);
    return;
  }
  thread_local std::unique_ptr<Pool, DeleteIfOwned> pool;
  if (!pool || pool->owner != getpid()) pool.reset(new Pool);
  pool->run(static_cast<int>(std::min<i64>(threads, count)), count, task);
}

}  // namespace distgnn
