// Kernels that show what the emulator and the launch code do, some of them wrong on purpose.
#include "cuda/numbers.h"
#include "sampling/rules.h"

namespace distgnn {

struct Span {
  const i64* data;
  i64 size;
};
struct Scaled {
  Span span;
  double factor;
};

__global__ void echo(double* out, i32 a, u32 b, i64 c, u64 d, float e, double f, Scaled g, const float* absent) {
  const double values[] = {double(a), double(b), double(c), double(d), e, f,
                           g.span.data[g.span.size - 1] * g.factor, double(absent == nullptr)};
  out[threadIdx.x] = values[threadIdx.x];
}

template <class T>
__global__ void convert(const float* in, T* rounded, float* widened) {
  const i64 i = blockIdx.x * blockDim.x + threadIdx.x;
  rounded[i] = narrow<T>(in[i]);
  widened[i] = widen(rounded[i]);
}

// out is [9, 64].
__global__ void collectives(i64* out, i32 width) {
  const int t = threadIdx.x;
  const i64 value = (i64(t) << 32) + t;
  out[t] = __shfl_sync(~0u, value, 3, width);
  out[64 + t] = __shfl_up_sync(~0u, t, 2, width);
  out[128 + t] = __shfl_down_sync(~0u, t, 2, width);
  out[192 + t] = __shfl_xor_sync(~0u, t, 1, width);
  out[256 + t] = __ballot_sync(~0u, t % 3 == 0);
  out[320 + t] = __match_any_sync(~0u, t / 4);
  out[384 + t] = t % 2 ? __shfl_sync(0xaaaaaaaau, t, 1) : __shfl_sync(0x55555555u, t, 2);
  out[448 + t] = __syncthreads_count(t < 40);
  if (t % 32 >= 20) return;
  out[512 + t] = __ballot_sync(~0u, 1);
}

__global__ void count_threads(i32* seen) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  atomicAdd(seen + block * blockDim.x * blockDim.y * blockDim.z + thread, 1);
}

// Reverses each run of `span` threads, with __syncthreads, __syncwarp or no barrier.
__global__ void reverse(i32* out, i32 span, i32 barrier) {
  __shared__ i32 tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (barrier == 2) __syncthreads();
  if (barrier == 1) __syncwarp();
  out[blockIdx.x * 64 + threadIdx.x] = tile[threadIdx.x ^ (span - 1)];
}

__global__ void misbehave(float* data, i32 how, i32 at) {
  __shared__ float tile[32];
  if (how == 0) data[0] = data[at];
  if (how == 1) data[at] = 1;
  if (how == 2) tile[at] = 1;
  if (how == 3) data[0] = reinterpret_cast<const float4*>(data + at)->x;
  if (how == 4 && threadIdx.x < at) __syncwarp();
  if (how == 5) __syncwarp(at);
  __syncthreads();
  if (how == 6) data[0] = tile[at];
}

}  // namespace distgnn
