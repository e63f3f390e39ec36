// Builds the index that makes a pick with fixed weights cost its fanout, not its node's degree.
#include <numeric>
#include <vector>

#include "common/pool.h"
#include "sampling/sampling.h"

namespace distgnn {
namespace {

// Vose's method in integers, where it is exact. Rounding the running sum, not each weight, keeps the total of many
// small weights beside a large one.
class AliasBuilder {
 public:
  void build(const float* weights, u32 size, double total, u32* slots, i64 stride) {
    const int coin_bits = alias_coin_bits(size);
    const i64 capacity = i64{1} << coin_bits, units = capacity * size;
    i64* mass = mass_.reserve(size);
    u32 *light = light_.reserve(size), *heavy = heavy_.reserve(size);
    u32 lights = 0, heavies = 0;

    double sum = 0;
    if (!(total < 1e300)) throw BadData("Edge weights must be finite.");
    const double scale = static_cast<double>(units) / total;
    i64 given = 0;
    for (u32 i = 0; i < size; ++i) {
      sum += weights[i];
      const i64 upto = i + 1 == size ? units : std::min(units, static_cast<i64>(sum * scale + 0.5));
      mass[i] = upto - std::exchange(given, upto);
      light[lights] = heavy[heavies] = i;
      lights += mass[i] < capacity;
      heavies += mass[i] >= capacity;
      slots[stride * i + 1] = i << coin_bits;  // its own alias, unless it turns out light
    }
    while (lights > 0 && heavies > 0) {
      const u32 slot = light[--lights], donor = heavy[heavies - 1];
      slots[stride * slot + 1] = donor << coin_bits | static_cast<u32>(mass[slot]);
      mass[donor] -= capacity - mass[slot];
      const bool spent = mass[donor] < capacity;
      light[lights] = donor;
      lights += spent;
      heavies -= spent;
    }
  }

 private:
  Buffer<i64> mass_;
  Buffer<u32> light_, heavy_;
};

}  // namespace

template <class Id>
void fill_index(Csc<Id> graph, Weights weights, const EdgeIndex& index, int threads) {
  parallel_ranges(threads, graph.num_nodes, 2048, [&](i64 first, i64 last) {
    AliasBuilder alias;
    Buffer<float> kept_weights;
    Buffer<u32> kept_offsets;
    for (i64 node = first; node < last; ++node) {
      const Row row = graph.row(node), slots = index.row(node);
      if (row.size >> 31) throw BadData("Weighted sampling needs fewer than 2^31 in-edges per node.");
      float* kept = kept_weights.reserve(row.size);
      u32* offsets = kept_offsets.reserve(row.size);
      i64 count = 0;
      for (i64 i = 0; i < row.size; ++i) {
        offsets[count] = static_cast<u32>(i);
        kept[count] = weights[row.begin + i];
        count += kept[count] > 0;
      }
      if (count != slots.size) throw BadData("Edge weights changed while their index was being built.");
      u32* words = index.words + slots.begin * index.stride;
      for (i64 i = 0; i < count; ++i) {
        words[i * index.stride] = index.offsets ? offsets[i] : static_cast<u32>(graph.indices[row.begin + offsets[i]]);
      }
      if (index.stride == 1) continue;
      const double total = index.totals[node] = std::accumulate(kept, kept + count, 0.0);
      if (count > 0 && count <= kLongestAliasRow)
        alias.build(kept, static_cast<u32>(count), total, words, index.stride);
      if (index.stride == 3) {
        for (i64 i = 0; i < count; ++i) words[3 * i + 2] = bits_of(kept[i]);
      }
    }
  });
}

template void fill_index(Csc<i32>, Weights, const EdgeIndex&, int);
template void fill_index(Csc<i64>, Weights, const EdgeIndex&, int);

}  // namespace distgnn
