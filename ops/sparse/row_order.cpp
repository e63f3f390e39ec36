#include "sparse/row_order.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <list>
#include <mutex>
#include <numeric>

#include "partition/partition.h"

namespace distgnn::sparse {
namespace {

constexpr i64 kFewestBytes = 32 << 20;  // a smaller dense input stays in the cache in any order
constexpr i64 kFewestEntriesPerRow = 8;
constexpr i64 kNearRows = 4096;  // about as many dense rows as a core's own cache holds
constexpr int kLevels = 3;       // of clusters, each up to kGrowth times as large as those before
constexpr i64 kGrowth = 8;
constexpr i64 kSamples = 4096;
constexpr std::size_t kKeptOrders = 4, kKeptSightings = 64;

// The nodes, sorted by their clusters' places in `cluster_order`.
template <class Id>
RowOrder sorted_by_cluster(const Buffer<Id>& clusters, const RowOrder& cluster_order) {
  std::vector<i32> next(cluster_order.size());
  for (i64 node = 0; node < clusters.size(); ++node) ++next[clusters[node]];
  i32 start = 0;
  for (i32 cluster : cluster_order) start += std::exchange(next[cluster], start);
  RowOrder order(clusters.size());
  for (i64 node = 0; node < clusters.size(); ++node) order[next[clusters[node]]++] = node;
  return order;
}

// Clusters of at most `share` of the load, which are put in order by clustering the graph between them.
template <class Id>
RowOrder order_by_clusters(Csc<Id> graph, const std::vector<float>& loads, double share, int levels, int threads) {
  const Buffer<Id> clusters = find_clusters(Level<Id>{graph, loads.data(), nullptr}, share, threads);
  const i64 count = 1 + *std::max_element(clusters.data(), clusters.data() + graph.num_nodes);
  if (levels == 1) {
    RowOrder as_numbered(count);
    std::iota(as_numbered.begin(), as_numbered.end(), 0);
    return sorted_by_cluster(clusters, as_numbered);
  }
  std::vector<float> cluster_loads(count * kLoads);
  for (i64 node = 0; node < graph.num_nodes; ++node)
    for (int c = 0; c < kLoads; ++c) cluster_loads[clusters[node] * kLoads + c] += loads[node * kLoads + c];
  const i64 sampled_edges = std::min(graph.num_nodes, 256 * count);
  const auto [indptr, indices] = contract(graph, clusters.data(), count, 1 + graph.num_edges / sampled_edges);
  const Csc<Id> coarser{indptr.data(), indices.data(), count, indices.size()};
  return sorted_by_cluster(clusters, order_by_clusters(coarser, cluster_loads, share * kGrowth, levels - 1, threads));
}

template <class Id>
RowOrder order_by_clusters(const Pattern& pattern, int threads) {
  const Csc<Id> graph{pattern.indptr, static_cast<const Id*>(pattern.cols->data), pattern.num_rows, pattern.entries};
  const std::vector<float> loads(graph.num_nodes * kLoads, 1);
  return order_by_clusters(graph, loads, double(kNearRows) / graph.num_nodes, kLevels, threads);
}

// The share of a sample of entries whose row and column are near each other, where node v stands at place(v).
double share_near(const Pattern& pattern, auto place) {
  i64 near = 0;
  for (i64 i = 0; i < kSamples; ++i) {
    const i64 entry = mix64(i) % pattern.entries, col = (*pattern.cols)[entry];
    const i64 row = std::upper_bound(pattern.indptr, pattern.indptr + pattern.num_rows, entry) - pattern.indptr - 1;
    check_range("column", col, pattern.num_cols);
    near += std::abs(place(row) - place(col)) < kNearRows;
  }
  return double(near) / kSamples;
}

// Null unless it is clearly better than the rows' own order, which streams through the matrix and the result.
std::shared_ptr<const RowOrder> find_order(const Pattern& pattern, int threads) {
  constexpr double kLeastGain = 0.25;
  const double as_given = share_near(pattern, [](i64 node) { return node; });
  if (as_given > 1 - 2 * kLeastGain) return nullptr;
  const bool wide = pattern.cols->wide;
  RowOrder order = wide ? order_by_clusters<i64>(pattern, threads) : order_by_clusters<i32>(pattern, threads);
  std::vector<i32> places(order.size());
  for (i64 i = 0; i < pattern.num_rows; ++i) places[order[i]] = i;
  if (share_near(pattern, [&](i64 node) { return places[node]; }) < as_given + kLeastGain) return nullptr;
  return std::make_shared<const RowOrder>(std::move(order));
}

// Only `rows` must be equal for an order to fit.
struct Fingerprint {
  i64 rows;
  u64 sample;

  bool operator==(const Fingerprint&) const = default;
};

Fingerprint fingerprint_of(const Pattern& pattern) {
  u64 sample = pattern.entries;
  for (i64 i = 0; i < 64; ++i) {
    sample = mix64(sample + pattern.indptr[mix64(i) % pattern.num_rows]);
    sample = mix64(sample + (*pattern.cols)[mix64(i) % pattern.entries]);
  }
  return {pattern.num_rows, sample};
}

// The matrices of this process's latest calls.
class KnownMatrices {
 public:
  struct Matrix {
    Fingerprint fingerprint;
    i64 earlier_calls = 0;
    std::shared_ptr<const RowOrder> order = nullptr;
  };

  Matrix count_call(Fingerprint fingerprint) {
    const std::lock_guard lock(mutex_);
    Matrix& matrix = move_to_front(fingerprint);
    const Matrix before = matrix;
    ++matrix.earlier_calls;
    return before;
  }

  // A matrix that loses its order to newer ones is not searched again, or more matrices in turn than are kept would
  // pay for a search at every other call.
  void keep(Fingerprint fingerprint, std::shared_ptr<const RowOrder> order) {
    const std::lock_guard lock(mutex_);
    move_to_front(fingerprint).order = std::move(order);
    std::size_t orders = 0;
    for (Matrix& matrix : matrices_)
      if (matrix.order && ++orders > kKeptOrders) matrix.order = nullptr;
  }

 private:
  Matrix& move_to_front(Fingerprint fingerprint) {
    const auto found = std::ranges::find(matrices_, fingerprint, &Matrix::fingerprint);
    if (found == matrices_.end()) matrices_.push_front({fingerprint});
    else matrices_.splice(matrices_.begin(), matrices_, found);
    if (matrices_.size() > kKeptSightings) matrices_.pop_back();
    return matrices_.front();
  }

  std::mutex mutex_;
  std::list<Matrix> matrices_;
};

bool may_gain(const Pattern& pattern, i64 row_bytes) {
  const i64 rows = pattern.num_rows;
  const bool is_graph = pattern.indptr && pattern.cols && pattern.cols->stride == 1 && rows == pattern.num_cols;
  const bool is_large = rows > 4 * kNearRows && row_bytes >= 64 && rows * row_bytes >= kFewestBytes;
  const bool is_reread = pattern.entries >= kFewestEntriesPerRow * rows;
  return is_graph && is_large && is_reread && rows <= std::numeric_limits<i32>::max();
}

std::atomic<i64> orders_found{0};

}  // namespace

std::shared_ptr<const RowOrder> row_order(const Pattern& pattern, i64 row_bytes, int threads) {
  if (!may_gain(pattern, row_bytes)) return nullptr;
  static KnownMatrices known;
  const KnownMatrices::Matrix matrix = known.count_call(fingerprint_of(pattern));
  if (matrix.earlier_calls != 1) return matrix.order;
  try {
    const auto order = find_order(pattern, threads);
    known.keep(matrix.fingerprint, order);
    orders_found += order != nullptr;
    return order;
  } catch (const BadData&) {
    return nullptr;  // the op will come to that index, and say which entry has it
  }
}

i64 row_orders_found() { return orders_found; }

}  // namespace distgnn::sparse
