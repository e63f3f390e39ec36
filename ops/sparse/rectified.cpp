#include "sparse/rectified.h"

#include <algorithm>

#include "sparse/dropout_rule.h"
#include "sparse/runtime.h"

namespace distgnn::sparse {
namespace {

constexpr i64 kMaxTileRows = 16 * kPanelRows;

// [panels, 1 + in_dim, panel], with zeros past the last column.
Scratch pack_panels(const Layer& layer, const float* weight, const float* bias, i64 panel, int threads) {
  const i64 panels = divide_up(layer.out_dim, panel), size = (1 + layer.in_dim) * panel;
  Scratch packed(panels * size * sizeof(float));
  parallel_ranges(panels, size, threads, [&](i64 from, i64 to) {
    std::fill(packed.as<float>() + from * size, packed.as<float>() + to * size, 0.0f);
    for (i64 j = from * panel; j < std::min(to * panel, layer.out_dim); ++j) {
      float* column = packed.as<float>() + j / panel * size + j % panel;
      column[0] = bias[j];
      for (i64 k = 0; k < layer.in_dim; ++k) column[(1 + k) * panel] = weight[j * layer.in_dim + k];
    }
  });
  return packed;
}

}  // namespace

void rectified_linear(const Layer& layer, const float* x, const float* weight, const float* bias, const Index& nodes,
                      u64 block_key, u64 site, float* out, int threads) {
  const RectifiedKernels& kernel = kernels().rectified;
  const i64 depth = layer.in_dim, out_dim = layer.out_dim, panels = divide_up(out_dim, kernel.panel);
  const Scratch packed = pack_panels(layer, weight, bias, kernel.panel, threads);
  prefer_huge_pages(out, layer.rows * out_dim * sizeof(float));
  const u64 key = dropout_key(block_key, site);
  // A tile of x stays in the second-level cache while the panels go by, and they prefetch the next tile.
  const i64 tile = std::clamp<i64>((24 << 10) / (depth * kPanelRows) * kPanelRows, 4 * kPanelRows, kMaxTileRows);
  const i64 lines_ahead = std::min<i64>(divide_up(kPanelRows * depth, 16 * panels), 32);

  parallel_ranges(divide_up(layer.rows, tile), tile * (depth + out_dim), threads, [&](i64 from, i64 to) {
    u64 row_keys[kMaxTileRows];
    for (i64 first = from * tile; first < std::min(to * tile, layer.rows); first += tile) {
      const i64 rows = std::min(tile, layer.rows - first);
      for (i64 r = 0; r < rows && layer.p > 0; ++r) row_keys[r] = dropout_row_key(key, nodes[first + r]);
      u64* passed = layer.passed ? layer.passed + first * layer.words() : nullptr;
      for (i64 panel = 0; panel < panels; ++panel) {
        kernel.forward({rows, depth, panel * kernel.panel, out_dim, layer.words(), x + first * depth,
                        packed.as<float>() + panel * (1 + depth) * kernel.panel, out + first * out_dim,
                        passed, layer.p > 0 ? row_keys : nullptr, dropout_threshold(layer.p), layer.scale(),
                        advance(x + (first + rows) * depth, panel * (tile / kPanelRows) * lines_ahead * 64),
                        lines_ahead});
      }
    }
  });
}

}  // namespace distgnn::sparse
