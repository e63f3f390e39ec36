// Reductions over CSR rows, after GE-SpMM (Huang et al. 2020) and dgSPARSE. It uses no atomics, so results repeat.
//
// A *team* of lanes covers a tile of columns, each lane N packs of V. A *group* of teams within one warp shares a row:
// its teams take the row's entries in turn, and merge by shuffles at the end. So a wide row has one team of 32 lanes,
// and a row one column wide has up to 32 teams of one lane.
//
// Entries are also cut into *pieces* at every multiple of 2^piece_bits. A row longer than a piece keeps only its
// entries before the first cut. A first launch gives each later piece of it to a warp, which leaves a partial state.
#include "cuda/reductions.h"

namespace distgnn {

struct SpmmPlan {
  i64 heads, width;
  i64 team_bits, group_bits, piece_bits;  // base-2 logarithms of sizes
  i64 by_pieces;                          // whether this is the first launch
  i64 items;                              // (rows or pieces) * heads; each goes to a group
  i64 blocks_per_tile;
};

// out is [rows, reductions, heads, width], and arg is null or [rows, extremes, heads, width].
template <class T>
struct Results {
  T* out;
  i64* arg;
  i64 reductions, extremes;
  i64 slots;  // four bits for each Reduce's place in out, then the same for arg; 15 if it has none

  __device__ __forceinline__ int slot(int reduce) const { return slots >> 4 * reduce & 15; }
  __device__ __forceinline__ int arg_slot(int reduce) const { return slot(kReductions + reduce); }
};

// An entry's row of x, and what it is multiplied by.
template <class T>
struct alignas(16) Source {
  const T* row;
  Acc<T> weight;
};

// Entries whose loads a lane has in flight together.
constexpr int kInFlight = 4;

// Takes the first `count` >= 1 of kInFlight neighbouring entries. The others must be readable: a branch around them
// would make the assembler put off their loads until the earlier ones have arrived.
template <int V, int N, class State, class T>
__device__ __forceinline__ void take_entries(State (&states)[N][V], const i64 (&column)[N], const Source<T>* given,
                                             int count, i64 position) {
  Source<T> sources[kInFlight];
  Pack<T, V> packs[kInFlight][N];
#pragma unroll
  for (int u = 0; u < kInFlight; ++u) {
    sources[u] = given[u];
#pragma unroll
    for (int n = 0; n < N; ++n) packs[u][n] = load<V>(sources[u].row + column[n]);
  }
#pragma unroll
  for (int u = 0; u < kInFlight; ++u) {
#pragma unroll
    for (int i = 0; i < N * V; ++i) {
      states[i / V][i % V].take(widen(packs[u][i / V].at[i % V]), sources[u].weight, position + u, u == 0 || u < count);
    }
  }
}

template <int V, class State, class T>
__device__ __forceinline__ void write_results(const State (&states)[V], const Results<T>& results, const Index& order,
                                              i64 row, Span span, i64 columns, i64 column) {
  const i64 count = span.end - span.begin;
#pragma unroll
  for (int reduce = 0; reduce < kReductions; ++reduce) {
    if (!(State::kGives >> reduce & 1) || results.slot(reduce) == 15) continue;
    Pack<T, V> pack;
#pragma unroll
    for (int v = 0; v < V; ++v) pack.at[v] = narrow<T>(count ? states[v].result(reduce, count) : 0);
    store(results.out + (row * results.reductions + results.slot(reduce)) * columns + column, pack);

    if ((reduce != kMax && reduce != kMin) || results.arg_slot(reduce) == 15) continue;
    i64* arg = results.arg + (row * results.extremes + results.arg_slot(reduce)) * columns + column;
#pragma unroll
    for (int v = 0; v < V; ++v) {
      // After bad offsets, a partial state may never have been written.
      const i64 position = states[v].winner(reduce);
      arg[v] = span.begin <= position && position < span.end ? order[position] : -1;
    }
  }
}

// These allow 128, 64 or 96 registers. Left to itself, the assembler saves some by waiting for each load in turn.
template <class State, class T, int V, int N>
constexpr int kResidentBlocks = sizeof(T) == 8 || sizeof(State) * V * N > 32 ? 4
                                : N == 1                                     ? 8
                                                                             : 5;

// With `order`, the k-th entry in CSR order is entry order[k] of the columns and values.
// Cached: a group first copies a stretch of its row's sources to shared memory, in one coalesced read.
template <template <class> class Reduction, class T, int V, int N, bool Cached>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<Reduction<Acc<T>>, T, V, N>)
    spmm(Pattern pattern, Index order, Values<Acc<T>> values, Dense<T> x, SpmmPlan plan, void* scratch,
         Results<T> results) {
  using A = Acc<T>;
  using State = Reduction<A>;
  const int team_bits = plan.team_bits, group_bits = plan.group_bits, piece_bits = plan.piece_bits;
  const int lanes = 1 << team_bits, group = 1 << group_bits, teams = group >> team_bits;
  const int member = threadIdx.x & (group - 1), team = member >> team_bits, lane = member & (lanes - 1);

  // Tiles change slowest, so that the blocks that run together compete for the cache with only one tile of x.
  const u32 tile = blockIdx.x / u32(plan.blocks_per_tile), block = blockIdx.x % u32(plan.blocks_per_tile);
  const i64 item = (i64(block) * kBlock + threadIdx.x) >> group_bits;
  const i64 unit = plan.heads == 1 ? item : item / plan.heads, head = item - unit * plan.heads;

  // A group without work stays, with no entries, so that the whole warp meets at every barrier and shuffle.
  Span row{0, 0}, mine{0, 0};
  if (item < plan.items) {
    const i64 piece = i64(1) << piece_bits, cut = (unit + 1) << piece_bits;
    row = pattern.span_of(plan.by_pieces ? pattern.row_of(cut) : unit);
    const bool split = row.end - row.begin > piece;
    if (!plan.by_pieces) mine = {row.begin, split ? (row.begin | (piece - 1)) + 1 : row.end};
    else if (split && row.begin < cut && cut < row.end) mine = {cut, min(cut + piece, row.end)};
  }
  if (plan.by_pieces && mine.end == 0) return;  // here a group is a whole warp

  // Lanes beyond the width read the tile's first columns again, and write nothing.
  const i64 tile_begin = i64(tile) * (N * V << team_bits), columns = plan.heads * plan.width;
  bool live[N];
  i64 column[N];
#pragma unroll
  for (int n = 0; n < N; ++n) {
    const i64 within_head = tile_begin + (n * lanes + lane) * V;
    live[n] = within_head < plan.width;
    column[n] = head * plan.width + (live[n] ? within_head : tile_begin);
  }

  State states[N][V];
  const int length = mine.end - mine.begin;
  // The sources of the entries from `first` on. The row's last entry stands in for any beyond it.
  const auto find_sources = [&](int first, auto& sources) {
    constexpr int kCount = sizeof(sources) / sizeof(Source<T>);
    i64 positions[kCount], entries[kCount], cols[kCount];
#pragma unroll
    for (int u = 0; u < kCount; ++u) positions[u] = mine.begin + min(first + u, length - 1);
    order.read(positions, entries);
#pragma unroll
    for (int u = 0; u < kCount; ++u) sources[u].weight = values.at(entries[u], head);
    pattern.cols.read(entries, cols);
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      sources[u].row = x.data + pattern.checked(cols[u], pattern.num_cols, kBadColumn, entries[u]) * x.stride;
    }
  };

  if constexpr (Cached) {  // teams have at least kInFlight lanes, so they read within their group's stretch
    __shared__ Source<T> cache[kBlock];
    for (int first = 0; __any_sync(kWholeWarp, first < length); first += group) {
      if (first < length) {
        Source<T> source[1];
        find_sources(first + member, source);
        cache[threadIdx.x] = source[0];
      }
      __syncwarp();
      const int count = min(length - first, group);
#pragma unroll 1
      for (int i = kInFlight * team; i < count; i += kInFlight * teams) {
        take_entries(states, column, cache + (threadIdx.x - member) + i, count - i, mine.begin + first + i);
      }
      __syncwarp();
    }
  } else {
#pragma unroll 1
    for (int i = kInFlight * team; i < length; i += kInFlight * teams) {
      Source<T> sources[kInFlight];
      find_sources(i, sources);
      take_entries(states, column, sources, length - i, mine.begin + i);
    }
  }

  // partials[p] is the piece that begins at the (p + 1)-th cut.
  State* partials = static_cast<State*>(scratch);
  if (!plan.by_pieces && mine.end < row.end) {
    const i64 first = (row.begin >> piece_bits) + team;
    const i64 turns = (((row.end - 1) >> piece_bits) - first + teams - 1) >> (group_bits - team_bits);
#pragma unroll 4
    for (i64 p = first, turn = 0; turn < turns; ++turn, p += teams) {
#pragma unroll
      for (int i = 0; i < N * V; ++i) states[i / V][i % V].merge(partials[p * columns + column[i / V] + i % V]);
    }
  }

#pragma unroll 1
  for (int distance = lanes; distance < group; distance *= 2) {
#pragma unroll
    for (int i = 0; i < N * V; ++i) states[i / V][i % V].merge(states[i / V][i % V].from_lane(distance));
  }

  if (item >= plan.items || team != 0) return;
#pragma unroll
  for (int n = 0; n < N; ++n) {
    if (!live[n]) continue;
    if (plan.by_pieces) {
#pragma unroll
      for (int v = 0; v < V; ++v) partials[unit * columns + column[n] + v] = states[n][v];
    } else {
      write_results(states[n], results, order, unit, row, columns, column[n]);
    }
  }
}

}  // namespace distgnn
