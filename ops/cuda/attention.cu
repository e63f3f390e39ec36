// GAT's attention over CSR rows, and its gradient, as distgnn/ops/attention.py describes them.
// A group of 2^group_bits lanes takes one head of one row, and goes through the row's entries twice.
#include "cuda/reductions.h"

namespace distgnn {

// One lane's work. A group without a row gets no entries, so that the whole warp meets at every shuffle.
template <class A>
struct AttentionLane {
  const A* terms;
  i64 heads, row, head, begin, end;
  int group;
  bool leads;  // whether it is the first lane of a group that has a row
  A of_dst;

  __device__ __forceinline__ AttentionLane(const Pattern& pattern, const A* terms, i64 heads, int group_bits)
      : terms(terms), heads(heads), group(1 << group_bits) {
    const i64 item = thread_id() >> group_bits, member = threadIdx.x & (group - 1);
    row = item / heads;
    head = item - row * heads;
    const bool has_row = row < pattern.num_rows;
    const Span span = has_row ? pattern.span_of(row) : Span{0, 0};
    begin = span.begin + member;
    end = span.end;
    leads = has_row && member == 0;
    of_dst = has_row ? terms[dst_place()] : A(0);
  }

  __device__ __forceinline__ i64 dst_place() const { return 2 * row * heads + head; }
  __device__ __forceinline__ i64 src_place(i64 col) const { return (2 * col + 1) * heads + head; }

  __device__ __forceinline__ A score(i64 col, A slope) const {
    const A sum = of_dst + terms[src_place(col)];
    return sum > 0 ? sum : sum * slope;
  }

  __device__ __forceinline__ A group_sum(A value) const {
    for (int distance = 1; distance < group; distance *= 2) value += across(value, distance);
    return value;
  }
};

// terms is [num_cols, 2, heads], counts [entries] and out [entries, heads].
template <class A>
__global__ void __launch_bounds__(kBlock, 4)
    attention(Pattern pattern, const A* terms, const A* counts, i64 heads, i64 group_bits, double slope, A* out) {
  const AttentionLane<A> lane(pattern, terms, heads, group_bits);
  Exponentials<A> seen;
  for (i64 e = lane.begin; e < lane.end; e += lane.group) {
    const A score = lane.score(pattern.column_of(e), slope);
    out[e * heads + lane.head] = score;
    if (counts[e] != 0) seen.merge({score, counts[e]});
  }
  for (int distance = 1; distance < lane.group; distance *= 2) seen.merge(seen.from_lane(distance));
  for (i64 e = lane.begin; e < lane.end; e += lane.group) {
    A& result = out[e * heads + lane.head];
    result = counts[e] == 0 ? A(0) : counts[e] * exp(result - seen.top) / seen.total;
  }
}

// out is what `attention` gave, and grad its gradient. of_terms is shaped like terms, and starts as zeros.
template <class A>
__global__ void __launch_bounds__(kBlock) attention_gradient(Pattern pattern, const A* terms, const A* out,
                                                             const A* grad, i64 heads, i64 group_bits, double slope,
                                                             A* of_terms) {
  const AttentionLane<A> lane(pattern, terms, heads, group_bits);
  A mean_grad = 0;
  for (i64 e = lane.begin; e < lane.end; e += lane.group) {
    mean_grad += out[e * heads + lane.head] * grad[e * heads + lane.head];
  }
  mean_grad = lane.group_sum(mean_grad);

  A of_dst = 0;
  for (i64 e = lane.begin; e < lane.end; e += lane.group) {
    const i64 col = pattern.column_of(e);
    const A of_score = out[e * heads + lane.head] * (grad[e * heads + lane.head] - mean_grad);
    const A of_sum = lane.score(col, slope) > 0 ? of_score : of_score * A(slope);
    atomicAdd(of_terms + lane.src_place(col), of_sum);
    of_dst += of_sum;
  }
  of_dst = lane.group_sum(of_dst);
  if (lane.leads) of_terms[lane.dst_place()] = of_dst;
}

}  // namespace distgnn
