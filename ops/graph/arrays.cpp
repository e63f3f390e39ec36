#include "graph/arrays.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <vector>

#include "common/pool.h"
#include "common/prefetch.h"

namespace distgnn {

template <class Id>
std::pair<Buffer<i64>, Buffer<i64>> group_by(std::span<const Id> keys, i64 num_groups) {
  const i64 size = std::ssize(keys);
  Buffer<i64> indptr(num_groups + 1), order(size);
  std::fill_n(indptr.data(), num_groups + 1, 0);
  for (const Id key : keys) {
    check_range("node id", key, num_groups);
    ++indptr[key + 1];
  }
  // Each group's start, stored one place late: filling the group then moves it to the group's end.
  for (i64 group = 0, start = 0; group < num_groups; ++group) start += std::exchange(indptr[group + 1], start);
  for (i64 i = 0; i < size; ++i) order[indptr[keys[i] + 1]++] = i;
  return {std::move(indptr), std::move(order)};
}

template <class Id>
Buffer<u8> keep_new_edges(Csc<Id> rows, const u8* added, i64 num_sources) {
  Buffer<u8> keep(rows.num_edges);
  std::vector<bool> present(num_sources);
  for (i64 node = 0; node < rows.num_nodes; ++node) {
    const auto [begin, size] = rows.row(node);
    for (i64 e = begin; e < begin + size; ++e) {
      const Id source = rows.indices[e];
      check_range("node id", source, num_sources);
      keep[e] = !added[e] || !present[source];
      if (!added[e]) present[source] = true;
    }
    for (i64 e = begin; e < begin + size; ++e) present[rows.indices[e]] = false;
  }
  return keep;
}

namespace {

template <class Id, class Bytes>
void copy_rows(const u8* table, i64 num_rows, Bytes bytes, std::span<const Id> index, u8* out) {
  const i64 count = std::ssize(index), lead = bytes <= 64 ? 192 : 32;
  const auto ask_for = [=](i64 i) {
    const u64 start = static_cast<u64>(index[i]) * bytes;
    for (i64 at = 0; at < std::min<i64>(bytes, 256); at += 64) prefetch_far(table, start + at);
  };
  for (i64 i = 0; i < std::min(lead, count); ++i) ask_for(i);
  for (i64 i = 0; i < count; ++i) {
    if (i + lead < count) ask_for(i + lead);
    const i64 row = index[i];
    check_range("row", row, num_rows);
    std::memcpy(out + i * bytes, table + row * bytes, bytes);
  }
}

}  // namespace

template <class Id>
Buffer<u8> take(const u8* table, i64 num_rows, i64 row_bytes, std::span<const Id> index, int threads) {
  Buffer<u8> out(std::ssize(index) * row_bytes);
  const auto copy_all = [&](auto bytes) {
    parallel_ranges(threads, std::ssize(index), 4096, [&](i64 begin, i64 end) {
      copy_rows(table, num_rows, bytes, index.subspan(begin, end - begin), out.data() + begin * bytes);
    });
  };
  if (row_bytes == 4) {
    copy_all(std::integral_constant<i64, 4>{});
  } else if (row_bytes == 8) {
    copy_all(std::integral_constant<i64, 8>{});
  } else if (row_bytes > 0) {
    copy_all(row_bytes);
  }
  return out;
}

namespace {

// A row's few banned sources. Nearly all edges have others, and a table of low bits turns those away without a search.
template <class Id>
class BannedSources {
 public:
  void assign(const Id* sorted, i64 count) {
    for (const Id source : sources_) maybe_[source & kMask] = false;
    sources_ = {sorted, static_cast<size_t>(count)};
    for (const Id source : sources_) maybe_[source & kMask] = true;
  }
  bool has(Id source) const {
    return maybe_[source & kMask] && std::binary_search(sources_.begin(), sources_.end(), source);
  }

 private:
  static constexpr Id kMask = 4095;
  std::span<const Id> sources_;
  bool maybe_[kMask + 1] = {};
};

}  // namespace

template <class Id, class Value>
Tally tally(Csc<Id> graph, Weights weights, const Value* values, std::span<const Id> nodes, const Csc<Id>* banned,
            int threads) {
  const i64 count = std::ssize(nodes);
  Tally out{Buffer<i32>(count), Buffer<double>(count), Buffer<double>(count), {}, {}};
  if (banned) out.lost = Buffer<i32>(count), out.kept_shares = Buffer<double>(count);
  parallel_ranges(threads, count, banned ? 256 : 4096, [&](i64 first, i64 last) {
    BannedSources<Id> left_out;
    for (i64 i = first; i < last; ++i) {
      if (i + 8 < last) prefetch(graph.indptr, nodes[i + 8]);
      if (i + 2 < last) prefetch(graph.indices, graph.row(nodes[i + 2]).begin);
      const Id node = nodes[i];
      const auto [begin, size] = graph.row(node);
      const Id id = graph.id_of(node);
      if (banned) left_out.assign(banned->indices + banned->row(i).begin, banned->row(i).size);
      i64 degree = 0, loops = 0, lost = 0;
      double sum = 0, loop_value = 1, kept_weight = 0, lost_weight = 0;
      for (i64 e = begin; e < begin + size; ++e) {
        const float weight = weights[e];
        const bool eligible = weight > 0, loop = graph.indices[e] == id;
        if (banned && left_out.has(graph.indices[e])) [[unlikely]] {
          lost += eligible;
          lost_weight += weight;
          continue;
        }
        degree += eligible;
        loops += eligible & loop;
        if (banned && weights.prob) kept_weight += weight;
        if (values && eligible) (loop ? loop_value = values[e] : sum += values[e]);
      }
      out.degrees[i] = static_cast<i32>(std::min<i64>(degree, INT_MAX));
      out.weighted_degrees[i] = values ? sum : static_cast<double>(degree - loops);
      out.loop_values[i] = loop_value;
      if (!banned) continue;
      if (!weights.prob) kept_weight = static_cast<double>(degree);
      out.lost[i] = static_cast<i32>(std::min<i64>(lost, INT_MAX));
      out.kept_shares[i] = lost > 0 ? kept_weight / (kept_weight + lost_weight) : 1;
    }
  });
  return out;
}

#define DISTGNN_INSTANTIATE(Id)                                                                 \
  template std::pair<Buffer<i64>, Buffer<i64>> group_by(std::span<const Id>, i64);              \
  template Buffer<u8> keep_new_edges(Csc<Id>, const u8*, i64);                                  \
  template Buffer<u8> take(const u8*, i64, i64, std::span<const Id>, int);                      \
  template Tally tally(Csc<Id>, Weights, const float*, std::span<const Id>, const Csc<Id>*, int); \
  template Tally tally(Csc<Id>, Weights, const double*, std::span<const Id>, const Csc<Id>*, int);
DISTGNN_INSTANTIATE(i32)
DISTGNN_INSTANTIATE(i64)

}  // namespace distgnn
