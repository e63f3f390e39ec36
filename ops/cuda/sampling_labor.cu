// LABOR, with the picks and weights of ops/sampling/labor.cpp. `sources` and `pi` are laid out as HopRows' weights
// are, and a null `pi` stands for the weights.
#include "cuda/sampling.h"

namespace distgnn {

struct LaborHop {
  const i64* eligible;
  i64 fanout;
  u64 key, next_key;
  double cosine, sine;
  i64 drift;

  __device__ bool takes_all(i64 row) const { return keeps_every_edge(eligible[row], fanout, false); }

  template <class Id>
  __device__ float variate(Id source) const {
    const LaborKey k{key, next_key, static_cast<float>(cosine), static_cast<float>(sine), drift != 0};
    return k.drift ? labor_drifting_variate(k, labor_counter(source)) : labor_variate(key, labor_counter(source));
  }
};

// Each row's c_s, which is infinite where it keeps every edge, and the sum of its weights.
template <bool kImportance>
__global__ void labor_scale(HopRows rows, LaborHop hop, const float* pi, double* scales, double* totals) {
  const i64 row = warp_number();
  if (row >= rows.count) return;
  const double total = total_weight(rows, row);
  double c = float_of(0x7f800000u);
  if (!hop.takes_all(row)) {
    const double slack = labor_slack(total, hop.eligible[row], hop.fanout);
    c = 0;
    for (double certain = 0;;) {
      const auto uncertain = [&](float a, float p) { return c * p < 1 ? static_cast<double>(a) : 0.0; };
      const double squares = row_sum(rows, row, pi, [&](float a, float p) { return uncertain(a, p) * a; });
      const double scaled = row_sum(
          rows, row, pi, [&](float a, float p) { return kImportance ? uncertain(a, p) * a / p : uncertain(a, p); });
      const double next = scaled / (squares + slack);
      if (next > c) c = next;
      const double now = row_sum(rows, row, pi, [&](float, float p) { return c * p >= 1 ? 1.0 : 0.0; });
      if (now <= certain) break;
      certain = now;
    }
  }
  if (lane() == 0) scales[row] = c, totals[row] = total;
}

// Without `indptr`, writes each row's number of kept edges to `positions`. With it, writes the edges there.
// Without `scales`, this is LABOR-0 with no weights.
template <class Id>
__global__ void labor_keep(HopRows rows, LaborHop hop, const Id* sources, const float* pi, const double* scales,
                           const double* totals, const i64* indptr, i64* positions, Id* kept_sources, float* weights) {
  const i64 row = warp_number();
  if (row >= rows.count) return;
  const i64 start = rows.starts[row], first = indptr ? indptr[row] : 0;
  const i64 expected = hop.takes_all(row) ? hop.eligible[row] : hop.fanout;
  const double plain = scales || expected == 0 ? 0.0f : labor_chance(rows.sizes[row], expected);
  const auto chance = [&](const Edge& edge) {
    return scales ? scales[row] * (pi ? pi[start + edge.offset] : edge.weight) : plain;
  };
  const i64 kept = keep_where(
      rows, row, indptr ? indptr[row + 1] - first : 0,
      [&](const Edge& edge) { return hop.variate(sources[start + edge.offset]) <= chance(edge); },
      [&](i64 j, const Edge& edge) {
        positions[first + j] = rows.begins[row] + edge.offset;
        kept_sources[first + j] = sources[start + edge.offset];
        weights[first + j] =
            scales ? labor_edge_weight(edge.weight, chance(edge), totals[row]) : 1.0f / static_cast<float>(expected);
      });
  if (!indptr && lane() == 0) positions[row] = kept;
}

// The pick of fixed fanout. `weights` may be null.
template <class Id>
__global__ void labor_keep_lowest(HopRows rows, LaborHop hop, const Id* sources, const i64* indptr, i64* positions,
                                  float* weights) {
  const i64 row = warp_number();
  if (row >= rows.count) return;
  i64* out = positions + indptr[row];
  float* out_weights = weights ? weights + indptr[row] : nullptr;
  if (hop.takes_all(row)) return keep_whole_row(rows, row, hop.eligible[row], out, out_weights);

  const Id* from = sources + rows.starts[row];
  const auto rank = [&](const Edge& edge) { return race_rank(hop.variate(from[edge.offset]), edge.weight); };
  const i64 cut = nth_lowest(rows, row, hop.fanout, rank);
  const i64 runner_up = weights ? static_cast<u32>(next_lowest(rows, row, cut, rank)) : 0;
  const double total = weights ? total_weight(rows, row) : 0;
  keep_up_to(rows, row, hop.fanout, cut, rank, [&](i64 j, const Edge& edge) {
    out[j] = rows.begins[row] + edge.offset;
    if (!weights) return;
    const float runner_up_weight = rows.weight(rows.starts[row] + runner_up);
    const double chance = priority_chance(edge.weight, hop.variate(from[runner_up]), runner_up_weight);
    out_weights[j] = labor_edge_weight(edge.weight, chance, total);
  });
}

}  // namespace distgnn
