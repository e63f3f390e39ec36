// Both gradients add up rows of a dense matrix that the bits of a word pick, one strip of columns at a time.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "sparse/rectified.h"
#include "sparse/runtime.h"

namespace distgnn::sparse {
namespace {

// Columns cut into equal strips of whole vectors. The last is padded.
struct Strips {
  explicit Strips(i64 columns) : columns(columns) {
    const RectifiedKernels& kernel = kernels().rectified;
    const i64 vectors = divide_up(columns, kernel.lanes),
              each = divide_up(vectors, divide_up(vectors, kernel.strip_vectors));
    width = each * kernel.lanes;
    count = divide_up(columns, width);
    add_picked = kernel.add_picked[each - 1];
  }

  i64 columns, width, count;
  void (*add_picked)(const PickedRun&);
};

// Copies `width` columns from `first` on, with `padding` past the matrix's last.
void cut_strip(const float* matrix, i64 rows, i64 columns, i64 first, i64 width, float padding, float* strip) {
  const i64 present = std::min(width, columns - first);
  for (i64 r = 0; r < rows; ++r, strip += width) {
    std::fill(std::copy_n(matrix + r * columns + first, present, strip), strip + width, padding);
  }
}

// One word of `passed` for each of `rows` rows, without the bits past the last column.
void read_picks(const Layer& layer, i64 first, i64 rows, i64 word, u64* picks) {
  const u64 columns = ~u64(0) >> std::max<i64>(64 * (word + 1) - layer.out_dim, 0);
  for (i64 r = 0; r < rows; ++r) picks[r] = layer.passed[(first + r) * layer.words() + word] & columns;
}

// Of a 64 x 64 matrix, by swapping ever smaller blocks across the diagonal.
template <int Half = 32>
void transpose_bits(u64* rows) {
  constexpr u64 low = ~u64(0) / ((u64(1) << Half) + 1);
  for (int block = 0; block < 64; block += 2 * Half) {
    for (int r = block; r < block + Half; ++r) {
      const u64 differ = (rows[r] >> Half ^ rows[r + Half]) & low;
      rows[r] ^= differ << Half;
      rows[r + Half] ^= differ;
    }
  }
  if constexpr (Half > 1) transpose_bits<Half / 2>(rows);
}

// Rows [from, to)'s share of strips [begin, end) of the weight's gradient. `sums` is [strips, out_dim, width].
void sum_strips(const Layer& layer, const float* grad, const float* x, const Strips& strips, i64 begin, i64 end,
                i64 from, i64 to, float* sums) {
  const i64 in_dim = layer.in_dim, out_dim = layer.out_dim, width = strips.width, size = out_dim * width;
  const Scratch strip_memory(64 * width * sizeof(float)), picks_memory(64 * layer.words() * sizeof(u64));
  const Scratch factors(out_dim * 64 * sizeof(float));
  float* strip = strip_memory.as<float>();
  const i64 grad_lines = divide_up(4, end - begin), x_lines = divide_up(4 * in_dim, (end - begin) * out_dim);
  std::fill(sums + begin * size, sums + end * size, 0.0f);
  for (i64 first = from; first < to; first += 64) {
    const i64 rows = std::min<i64>(64, to - first);
    for (i64 word = 0; word < layer.words(); ++word) {
      u64* picks = picks_memory.as<u64>() + 64 * word;
      read_picks(layer, first, rows, word, picks);
      std::fill(picks + rows, picks + 64, 0);
      transpose_bits(picks);
    }
    kernels().rectified.transpose(grad + first * out_dim, rows, out_dim, factors.as<float>());
    for (i64 s = begin; s < end; ++s) {
      cut_strip(x + first * in_dim, rows, in_dim, s * width, width, 1, strip);  // the bias weighs a column of ones
      const i64 fetched = (s - begin) * out_dim * 16;
      const Upcoming next_grad{grad + (first + rows) * out_dim + fetched * grad_lines, grad_lines};
      const Upcoming next_x{x + (first + rows) * in_dim + fetched * x_lines, x_lines};
      strips.add_picked(
          {out_dim, picks_memory.as<u64>(), factors.as<float>(), 64, strip, sums + s * size, {next_grad, next_x}});
    }
  }
}

// Bit k is set if values[k] is not zero, for up to 64 values.
u64 nonzero_bits(const float* values, i64 n) {
  static_assert(std::endian::native == std::endian::little);
  unsigned char flags[64] = {};
  for (i64 k = 0; k < n; ++k) flags[k] = values[k] != 0;
  u64 bits = 0;
  for (int k = 0; k < 64; k += 8) {
    u64 eight;
    std::memcpy(&eight, flags + k, 8);
    bits |= (eight * 0x0102040810204080 >> 56) << k;  // the product gathers the eight flags in its top byte
  }
  return bits;
}

}  // namespace

i64 mark_nonzero(const Layer& layer, const float* matrix, int threads) {
  const i64 columns = layer.out_dim, words = layer.words();
  std::atomic<i64> total{0};
  parallel_ranges(layer.rows, columns, threads, [&](i64 from, i64 to) {
    i64 count = 0;
    for (i64 row = from; row < to; ++row) {
      for (i64 word = 0; word < words; ++word) {
        const u64 bits = nonzero_bits(matrix + row * columns + 64 * word, std::min<i64>(64, columns - 64 * word));
        layer.passed[row * words + word] = bits;
        count += std::popcount(bits);
      }
    }
    total += count;
  });
  return total;
}

void rectified_x_gradient(const Layer& layer, const float* grad, const float* weight, float* of_x, int threads) {
  constexpr i64 tile = 192;
  const Strips strips(layer.in_dim);
  const i64 in_dim = layer.in_dim, out_dim = layer.out_dim, width = strips.width;
  const float scale = layer.scale();
  const Scratch packed(strips.count * out_dim * width * sizeof(float));
  parallel_tasks(strips.count, threads, [&](i64 s) {
    cut_strip(weight, out_dim, in_dim, s * width, width, 0, packed.as<float>() + s * out_dim * width);
  });
  prefer_huge_pages(of_x, layer.rows * in_dim * sizeof(float));

  parallel_tasks(divide_up(layer.rows, tile), threads, [&](i64 task) {
    const i64 first = task * tile, rows = std::min(tile, layer.rows - first);
    const Scratch memory(rows * width * sizeof(float));
    float* sums = memory.as<float>();
    u64 picks[tile];
    for (i64 s = 0; s < strips.count; ++s) {
      std::fill_n(sums, rows * width, 0.0f);
      for (i64 word = 0; word < layer.words(); ++word) {
        read_picks(layer, first, rows, word, picks);
        strips.add_picked({rows,
                           picks,
                           grad + first * out_dim + 64 * word,
                           out_dim,
                           packed.as<float>() + (s * out_dim + 64 * word) * width,
                           sums,
                           {}});
      }
      const i64 present = std::min(width, in_dim - s * width);
      for (i64 r = 0; r < rows; ++r) {
        float* out = of_x + (first + r) * in_dim + s * width;
        for (i64 k = 0; k < present; ++k) out[k] = sums[r * width + k] * scale;
      }
    }
  });
}

void rectified_weight_gradient(const Layer& layer, const float* grad, const float* x, float* of_weight, float* of_bias,
                               int threads) {
  const Strips strips(layer.in_dim + 1);
  // The rows alone decide the shares, and so the order of the additions.
  const i64 share = 64 * std::max<i64>(16, divide_up(layer.rows, 64 * 64)), shares = divide_up(layer.rows, share);
  const i64 width = strips.width, size = layer.out_dim * width;
  const Scratch partial(shares * strips.count * size * sizeof(float));
  const i64 groups = std::clamp<i64>(2 * threads / std::max<i64>(shares, 1), 1, strips.count);
  parallel_tasks(shares * groups, threads, [&](i64 task) {
    const i64 group = task % groups, from = task / groups * share;
    sum_strips(layer, grad, x, strips, group * strips.count / groups, (group + 1) * strips.count / groups, from,
               std::min(from + share, layer.rows), partial.as<float>() + task / groups * strips.count * size);
  });

  const float scale = layer.scale();
  parallel_ranges(layer.out_dim, shares * strips.columns, threads, [&](i64 from, i64 to) {
    std::vector<float> total(strips.count * width);
    for (i64 j = from; j < to; ++j) {
      std::ranges::fill(total, 0.0f);
      for (i64 task = 0; task < shares * strips.count; ++task) {
        const float* part = partial.as<float>() + task * size + j * width;
        float* into = total.data() + task % strips.count * width;
        for (i64 k = 0; k < width; ++k) into[k] += part[k];
      }
      for (i64 k = 0; k < layer.in_dim; ++k) of_weight[j * layer.in_dim + k] = total[k] * scale;
      of_bias[j] = total[layer.in_dim] * scale;
    }
  });
}

}  // namespace distgnn::sparse
