// What compiled kernels and the emulator's process know of each other.
#pragma once

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using Bits = unsigned long long;

// A scalar argument, or a member of a struct.
struct Member {
  Bits bits;
  Bits kind;   // 'p' for a pointer, 'i', 'u' or 'f' for a number
  Bits size;   // of the number, or of a tensor's elements; 0 for any other pointer
  Bits first;  // whether it begins an argument
};

enum class Collective { sync, shuffle, ballot, match };

// Waits for the lanes in `mask`. A shuffle gives the value of lane `source`.
Bits warp_collective(Collective collective, unsigned mask, Bits value, int source);
// Waits for the block, and counts the threads that gave true.
int block_barrier(bool predicate);
int lane();
// Ends the process. The message is formatted as by printf.
void fail(const char* format, ...);

// Runs `thread(closure)` for each thread of gridDim and blockDim.
void run_grid(void (*thread)(const void*), const void* closure, char* shared_begin, char* shared_end);

}  // namespace emulator
