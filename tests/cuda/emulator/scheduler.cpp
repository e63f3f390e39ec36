// Runs a grid with one fiber per thread.
//
// The schedule is as unkind as CUDA allows, so that a missing barrier shows: blocks run one at a time in a shuffled
// order, a warp runs until all of it waits for the block, and a thread runs until it waits for anything.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "fiber.h"
#include "runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

struct Thread {
  Fiber fiber;
  dim3 index;
  Collective collective;
  unsigned mask;
  int source;
  Bits value, result;
};

// Sets of lanes.
struct Warp {
  unsigned alive, at_collective, at_barrier;

  unsigned ready() const { return alive & ~at_collective & ~at_barrier; }
};

Thread threads[1024];
Warp warps[32];
Fiber scheduler;
int current = -1, votes, counted;
void (*body)(const void*);
const void* body_closure;
std::minstd_rand random_bits;

template <class Visit>
void for_lanes(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

// Ends the collective at which `lane` waits, if every living lane of its mask waits at the same.
void try_release(int w, int lane) {
  Thread* t = threads + 32 * w;
  const unsigned group = t[lane].mask & warps[w].alive;
  if (group & ~warps[w].at_collective) return;
  bool same = true;
  unsigned ballot = 0;
  for_lanes(group, [&](int i) {
    same &= t[i].mask == t[lane].mask && t[i].collective == t[lane].collective;
    ballot |= unsigned(t[i].value != 0) << i;
  });
  if (!same) return;
  for_lanes(group, [&](int i) {
    if (t[i].collective == Collective::shuffle) {
      t[i].result = group >> t[i].source & 1 ? t[t[i].source].value : 0x7ff5'7ff5'7ff5'7ff5;  // undefined, so a NaN
    } else if (t[i].collective == Collective::match) {
      t[i].result = 0;
      for_lanes(group, [&](int j) { t[i].result |= unsigned(t[j].value == t[i].value) << j; });
    } else {
      t[i].result = ballot;
    }
  });
  warps[w].at_collective &= ~group;
}

void yield() { threads[current].fiber.switch_to(scheduler); }

void thread_main() {
  for (;;) {
    body(body_closure);
    const int w = current / 32;
    warps[w].alive &= ~(1u << lane());
    for_lanes(warps[w].at_collective, [&](int i) {
      if (warps[w].at_collective >> i & 1) try_release(w, i);
    });
    yield();
  }
}

void run_warp(int w) {
  while (warps[w].ready()) {
    const int flip = random_bits() >> 8 & 31;
    for (int i = 0; i < 32; ++i) {
      if (!(warps[w].ready() >> (i ^ flip) & 1)) continue;
      current = 32 * w + (i ^ flip);
      threadIdx = threads[current].index;
      scheduler.switch_to(threads[current].fiber);
    }
  }
  if (warps[w].at_collective) {
    fail("deadlock: lanes %08x wait at a shuffle, vote or __syncwarp that others in its mask do not reach",
         warps[w].at_collective);
  }
}

void run_block(int size) {
  std::vector<int> order((size + 31) / 32);
  std::iota(order.begin(), order.end(), 0);
  for (int w : order) warps[w] = {size - 32 * w >= 32 ? ~0u : (1u << (size - 32 * w)) - 1, 0, 0};
  for (bool alive = true; alive;) {
    std::shuffle(order.begin(), order.end(), random_bits);
    votes = 0;
    for (int w : order) run_warp(w);
    counted = votes;
    alive = false;
    for (int w : order) {
      alive |= warps[w].alive != 0;
      warps[w].at_barrier = 0;
    }
  }
}

}  // namespace

int lane() { return current % 32; }

Bits warp_collective(Collective collective, unsigned mask, Bits value, int source) {
  if (!(mask >> lane() & 1)) fail("lane %d is not in its own mask %08x", lane(), mask);
  Thread& t = threads[current];
  t.collective = collective, t.mask = mask, t.value = value, t.source = source;
  warps[current / 32].at_collective |= 1u << lane();
  try_release(current / 32, lane());
  yield();
  return t.result;
}

int block_barrier(bool predicate) {
  warps[current / 32].at_barrier |= 1u << lane();
  votes += predicate;
  yield();
  return counted;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  if (current >= 0)
    std::fprintf(stderr, " (thread %d of block %u, %u, %u)", current, blockIdx.x, blockIdx.y, blockIdx.z);
  std::_Exit(1);
}

void run_grid(void (*thread)(const void*), const void* closure, char* shared_begin, char* shared_end) {
  const Bits size = Bits(blockDim.x) * blockDim.y * blockDim.z;
  if (size == 0 || size > 1024 || blockDim.z > 64 || gridDim.x >= 1u << 31 || gridDim.y > 65535 || gridDim.z > 65535) {
    fail("CUDA does not allow this grid or block");
  }
  body = thread, body_closure = closure;
  random_bits.seed(gridDim.x);
  for (unsigned i = 0; i < size; ++i) {
    threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    threads[i].fiber.start_once(thread_main);
  }
  std::vector<Bits> blocks(Bits(gridDim.x) * gridDim.y * gridDim.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random_bits);
  for (Bits b : blocks) {
    blockIdx = {unsigned(b % gridDim.x), unsigned(b / gridDim.x % gridDim.y), unsigned(b / gridDim.x / gridDim.y)};
    // Not memset, which the sanitizer would stop at the gaps between variables.
    for (auto* word = reinterpret_cast<volatile Bits*>(Bits(shared_begin + 7) & ~7ull); (char*)word < shared_end;
         ++word) {
      *word = 0x7ff5'7ff5'7ff5'7ff5;
    }
    run_block(size);
  }
  current = -1;
}

}  // namespace emulator
