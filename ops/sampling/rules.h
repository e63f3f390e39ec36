// What decides which edges are picked, written once for C++ and CUDA.
//
// The floating-point rules use only operations that IEEE 754 rounds exactly (+, -, *, /, sqrt), so they give the
// same bits everywhere, provided that the compiler fuses none: -ffp-contract=off, or --fmad=false. They have no
// branches, so loops over them vectorise.
#pragma once

#include "common/hash.h"

namespace distgnn {

#if defined(__CUDACC__)
DISTGNN_RULE u32 bits_of(float x) { return __float_as_uint(x); }
DISTGNN_RULE float float_of(u32 bits) { return __uint_as_float(bits); }
DISTGNN_RULE float square_root(float x) { return __fsqrt_rn(x); }
DISTGNN_RULE int leading_zeros(u32 x) { return __clz(x); }
DISTGNN_RULE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }
#else
DISTGNN_RULE u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }
DISTGNN_RULE float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
DISTGNN_RULE float square_root(float x) { return __builtin_sqrtf(x); }
DISTGNN_RULE int leading_zeros(u32 x) { return __builtin_clz(x); }
DISTGNN_RULE u64 high_product(u64 a, u64 b) { return static_cast<u64>((static_cast<unsigned __int128>(a) * b) >> 64); }
#endif

// ---- Variates ----

// Uniform in (0, 1], finest near 0, where picks are decided.
DISTGNN_RULE float unit(u32 bits) { return (static_cast<float>(static_cast<i32>(bits >> 1)) + 0.5f) * 0x1p-31f; }

// Uniform in [0, 1), from the top 53 bits.
DISTGNN_RULE double unit53(u64 bits) { return static_cast<double>(static_cast<i64>(bits >> 11)) * 0x1p-53; }

// -log(y), given also 1 - y, which keeps the result's precision as y nears 1. Relative error below 1e-6.
DISTGNN_RULE float minus_log(float y, float complement) {
  const u32 shifted = bits_of(y) + (0x3f800000u - 0x3f3504f3u);  // splits y into 2^exponent * [0.707, 1.414)
  const i32 exponent = static_cast<i32>(shifted >> 23) - 127;
  const float rest = 1.0f - float_of((shifted & 0x7fffffu) + 0x3f3504f3u);
  const float f = exponent == 0 ? complement : rest;
  const float s = f / (2.0f - f), z = s * s;
  return s * (2.0f + z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7)))) - static_cast<float>(exponent) * 0.69314718f;
}

DISTGNN_RULE float exponential(u32 bits) { return minus_log(unit(~bits), unit(bits)); }

// The normal distribution's upper tail at x >= 0, within 1e-7 (Abramowitz and Stegun 26.2.17).
DISTGNN_RULE float normal_tail(float x) {
  const float power = (x < 12.0f ? x * x : 144.0f) * 0.72134752f;  // exp(-x^2 / 2) = 2^-power
  const i32 whole = static_cast<i32>(power + 0.5f);
  const float g = (static_cast<float>(whole) - power) * 0.69314718f;
  const float exp_g = 1 + g * (1 + g * (0.5f + g * (1.0f / 6 + g * (1.0f / 24 + g * (1.0f / 120 + g * (1.0f / 720))))));
  const float t = 1.0f / (1.0f + 0.2316419f * x);
  const float series = t * (0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.8212560f + t * 1.3302744f))));
  return 0.39894228f * exp_g * float_of(static_cast<u32>(127 - whole) << 23) * series;
}

DISTGNN_RULE float normal_cdf(float x) {
  const float tail = normal_tail(x < 0 ? -x : x);
  return x < 0 ? tail : 1.0f - tail;
}

// A standard normal variate by Box and Muller's method.
DISTGNN_RULE float normal(u32 radius_bits, u32 angle_bits) {
  const float a = (unit(angle_bits) - 0.5f) * 3.14159265f, z = a * a;
  const float sine =
      a * (1 - z * (1.0f / 6 - z * (1.0f / 120 - z * (1.0f / 5040 - z * (1.0f / 362880 - z * (1.0f / 39916800))))));
  return square_root(2.0f * exponential(radius_bits)) * sine;
}

// ---- Sums ----

// A row's sums are taken in double precision, offset i in partial sum i % kSumLanes, and combined like this.
constexpr int kSumLanes = 8;
DISTGNN_RULE double combine_lanes(const double* s) {
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

// An edge's part in its row's weighted mean, where every edge of the row is kept.
DISTGNN_RULE float share_of(float weight, double total) { return static_cast<float>(weight / total); }

// ---- Neighbor sampling. A node's draws come from node_key = draw64(the hop's key, its id). ----

// Whether a node with `size` eligible edges keeps each once, without drawing.
DISTGNN_RULE bool keeps_every_edge(i64 size, i64 fanout, bool replace) {
  return fanout < 0 || size == 0 || (size <= fanout && !replace);
}

DISTGNN_RULE i64 draw_below(u64 node_key, i64 counter, i64 limit) {
  return static_cast<i64>(high_product(draw64(node_key, counter), limit));
}

// Floyd's algorithm: adds `fanout` distinct slots out of `size` to `picks`.
template <class Picks>
DISTGNN_RULE void pick_distinct(u64 node_key, i64 size, i64 fanout, Picks& picks) {
  for (i64 i = 0, last = size - fanout; i < fanout; ++i, ++last) {
    const i64 slot = draw_below(node_key, i, last + 1);
    picks.add(picks.has(slot) ? last : slot);
  }
}

// The slots that a node has picked, kept in its output as positions from `begin`.
struct PickList {
  i64* out;
  i64 begin, count;

  DISTGNN_RULE bool has(i64 slot) const {
    bool found = false;
    for (i64 i = 0; i < count; ++i) found |= out[i] == begin + slot;
    return found;
  }
  DISTGNN_RULE void add(i64 slot) { out[count++] = begin + slot; }
};

// The rank of an edge that is not eligible.
constexpr i32 kNever = 0x7fffffff;

// Orders edges by variate / weight. It is a float with a wider exponent, so no weight overflows it.
DISTGNN_RULE i32 race_rank(float variate, float weight) {
  const u32 raw = bits_of(weight);
  const bool subnormal = raw < 0x800000u;
  const u32 normalised = subnormal ? bits_of(static_cast<float>(static_cast<i32>(raw))) : raw;
  const u32 exponent = (subnormal ? 254u + 149u : 254u) - (normalised >> 23);
  const float ratio = variate / float_of((normalised & 0x7fffffu) | 0x3f800000u);
  const i32 rank = static_cast<i32>((bits_of(ratio) >> 1) + (exponent << 22));
  return weight > 0 ? rank : kNever;
}

// One number that sorts edges by (rank, offset in the row).
DISTGNN_RULE i64 race_order(i32 rank, i64 offset) { return static_cast<i64>(rank) << 32 | offset; }

// A weighted pick without replacement keeps the edges of lowest (rank, offset in the row). race_key is
// draw64(node_key, -1), apart from the counters that the index uses, so a pick can pass from one to the other.
DISTGNN_RULE u64 race_key(u64 node_key) { return draw64(node_key, ~0ull); }
DISTGNN_RULE i32 neighbor_rank(u64 race_key, u32 offset, float weight) {
  return race_rank(exponential(draw32(race_key, offset)), weight);
}

// An alias table has one word per eligible edge: another slot in its high bits, and in the others the chance of
// keeping its own slot. A row's chances are thus multiples of about 2^-32. Longer rows do without the table.
constexpr i64 kLongestAliasRow = (1 << 24) - 1;
DISTGNN_RULE int alias_coin_bits(u32 size) { return leading_zeros(size); }
DISTGNN_RULE u32 alias_slot(u64 draw, u32 size) { return static_cast<u32>(((draw >> 32) * size) >> 32); }
DISTGNN_RULE u32 alias_resolve(u64 draw, u32 slot, u32 word, int coin_bits) {
  const u32 coin_mask = (1u << coin_bits) - 1;
  const u32 keep = 0u - ((static_cast<u32>(draw) & coin_mask) < (word & coin_mask));
  return (slot & keep) | ((word >> coin_bits) & ~keep);
}

// After this many draws from the table, the picks so far stand and a race among the other edges adds the rest.
DISTGNN_RULE i64 alias_tries(i64 fanout) { return 4 * fanout + 12; }

// Gives each of a row's weighted draws without replacement its part in an unbiased estimate of the weighted mean.
//
// Every draw yields one such estimate (Des Raj 1956): the edges drawn before it count by their own weights, and it
// stands for all the rest. Later estimates guess less, so the one with n edges left counts by 1 / (n (n - 1)), the
// inverse of its variance among equal weights. The parts are positive and add up to 1, and for equal weights each is
// 1 / fanout.
struct DrawWeigher {
  double weight_left, edges_left, draws_left, never_drawn, scale;

  // `eligible` is above `fanout`.
  DISTGNN_RULE DrawWeigher(double total, i64 eligible, i64 fanout)
      : weight_left(total),
        edges_left(static_cast<double>(eligible)),
        draws_left(static_cast<double>(fanout)),
        never_drawn(edges_left - draws_left),
        scale(edges_left / (draws_left * total)) {}

  // Takes the drawn edges' weights in the order of their draws.
  DISTGNN_RULE float next(float weight) {
    const double rest = weight_left > weight ? weight_left : weight;  // rounding may have left too little
    const double part = rest * never_drawn + weight * ((draws_left - 1) * edges_left);
    const double result = scale * part / (edges_left * (edges_left - 1));
    weight_left -= weight;
    edges_left -= 1;
    draws_left -= 1;
    return static_cast<float>(result);
  }
};

// ---- LABOR ----

// Where r_t comes from. With `drift`, r_t moves from the variates of `key` to those of `next_key`.
struct LaborKey {
  u64 key, next_key;
  float cosine, sine;
  bool drift;
};

// Ids that fit 32 bits are their own counter, whatever their type.
DISTGNN_RULE u32 labor_counter(i32 node) { return static_cast<u32>(node); }
DISTGNN_RULE u32 labor_counter(i64 node) { return static_cast<u32>(node ^ mix64(static_cast<u64>(node) >> 32)); }

DISTGNN_RULE float labor_variate(u64 key, u32 counter) { return unit(draw32(key, counter)); }
DISTGNN_RULE float labor_normal(u64 key, u32 counter) {
  return normal(draw32(key, counter), draw32(mix64(key), counter));
}
DISTGNN_RULE float labor_drifting_variate(const LaborKey& k, u32 counter) {
  return normal_cdf(k.cosine * labor_normal(k.key, counter) + k.sine * labor_normal(k.next_key, counter));
}

// c_s solves sum(A^2 / p) = sum(A^2) + slack for p = min(1, c_s * pi). Edges with p = 1 cancel, so over the others
// c_s = sum(A^2 / pi) / (sum(A^2) + slack); repeat until no further edge reaches 1.
DISTGNN_RULE double labor_slack(double total, i64 eligible, i64 fanout) {
  return total * total * (1.0 / static_cast<double>(fanout) - 1.0 / static_cast<double>(eligible));
}

DISTGNN_RULE float labor_chance(i64 size, i64 fanout) {
  return static_cast<float>(static_cast<double>(fanout) / static_cast<double>(size));
}

DISTGNN_RULE float labor_edge_weight(float weight, double chance, double total) {
  return static_cast<float>(weight / ((chance < 1 ? chance : 1) * total));
}

// With a fixed fanout, an edge is kept if its variate / weight is below that of the best edge that is not. That bound
// does not depend on its own variate, so it serves as its chance (priority sampling, Duffield, Lund and Thorup 2007).
DISTGNN_RULE double priority_chance(float weight, float runner_up_variate, float runner_up_weight) {
  return weight * (static_cast<double>(runner_up_variate) / runner_up_weight);
}

}  // namespace distgnn
