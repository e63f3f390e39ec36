#include "common/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>

namespace distgnn {

#if defined(DISTGNN_SANITIZE)

// Exact sizes and no recycling, so that AddressSanitizer sees every overrun.
void* acquire_memory(std::size_t& bytes) { return ::operator new(bytes); }
void release_memory(void* memory, std::size_t) noexcept { ::operator delete(memory); }

#else

namespace {

constexpr std::size_t kSmallest = 256;
constexpr std::size_t kHugePage = 2 << 20;
constexpr std::size_t kMostIdleBytes = 128 << 20;

// One list per power of two, linked through the idle blocks' first bytes.
std::mutex lock;
void* idle[65];
std::size_t idle_bytes;

// Holding the lock across fork() gives the child whole lists.
const int fork_guard = pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });

}  // namespace

void* acquire_memory(std::size_t& bytes) {
  if (bytes >> 60) throw std::bad_alloc();
  bytes = std::bit_ceil(std::max(bytes, kSmallest));
  {
    std::lock_guard guard(lock);
    void*& head = idle[std::bit_width(bytes)];
    if (head) {
      idle_bytes -= bytes;
      return std::exchange(head, *static_cast<void**>(head));
    }
  }
  void* memory = std::aligned_alloc(bytes >= kHugePage ? kHugePage : 64, bytes);
  if (!memory) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void release_memory(void* memory, std::size_t bytes) noexcept {
  {
    std::lock_guard guard(lock);
    if (idle_bytes + bytes <= kMostIdleBytes) {
      idle_bytes += bytes;
      *static_cast<void**>(memory) = std::exchange(idle[std::bit_width(bytes)], memory);
      return;
    }
  }
  std::free(memory);
}

#endif

}  // namespace distgnn
