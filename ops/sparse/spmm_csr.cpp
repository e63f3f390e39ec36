// SpMM on rows in order.
//
// Threads share out entries, not rows. A row longer than a window is cut into pieces, counted from its own start, which
// any thread reduces and which are then merged in order. So a row's result depends on nothing but its own entries.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "sparse/entries.h"
#include "sparse/ordered_rows.h"

namespace distgnn::sparse {
namespace {

// With several tiles, each passes over this many entries in turn, while their pages are still in the TLB.
constexpr i64 kRunEntries = 64;

constexpr auto kCounting = [] {
  std::array<i64, kWindow + kLookahead> numbers;
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

struct Tile {
  void (*kernel)(const RowRun&);
  i64 head, column, last_vector;
};

// Where each reduction is in a row of results, or -1.
struct Slots {
  int of[kReductions], arg_of[2] = {-1, -1}, size = 0, args = 0;

  Slots(const std::vector<Reduce>& reductions, bool with_arg) {
    std::fill_n(of, kReductions, -1);
    for (Reduce reduce : reductions) {
      of[reduce] = size++;
      if (with_arg && (reduce == kMax || reduce == kMin)) arg_of[reduce - kMax] = args++;
    }
  }
  bool has(Reduce reduce) const { return of[reduce] >= 0; }
};

// Rows of results.
struct Target {
  Slots slots;
  void* out;
  i64* arg;
  i64 element_size;
  bool unrounded;
};

std::vector<Tile> plan_tiles(const Product& product, const Slots& slots) {
  // Without values, heads are just more columns.
  const i64 heads = product.values ? product.x.heads : 1, width = product.x.columns() / heads;
  const LaneKernels& kernels = kernels_for(product.x.dtype, width);
  const bool extremes = slots.has(kMax) || slots.has(kMin), moments = slots.has(kVar) || slots.has(kStd);
  const auto* sizes = kernels.sum;
  if (slots.size > 1 || moments) sizes = kernels.several[moments ? 1 + extremes : 0];
  else if (extremes) sizes = slots.args ? kernels.winner : kernels.extreme;

  std::vector<Tile> tiles;
  for (i64 head = 0; head < heads; ++head) {
    for (i64 column = 0; column < width;) {
      const i64 left = divide_up(width - column, kernels.lanes);
      i64 vectors = divide_up(left, divide_up(left, kMaxVectors));
      while (!sizes[vectors - 1]) --vectors;
      const i64 last_vector = std::min(vectors * kernels.lanes, width - column) - kernels.lanes;
      tiles.push_back({sizes[vectors - 1], head, head * width + column, last_vector});
      column += vectors * kernels.lanes;
    }
  }
  return tiles;
}

// One thread's walk over rows.
class RowReducer {
 public:
  RowReducer(const Product& product, const std::optional<Index>& order, const std::vector<Tile>& tiles)
      : product_(product),
        tiles_(tiles),
        entries_(product.pattern, order),
        weights_(product, order),
        plain_(!order && !product.pattern.cols && !product.values) {}

  // Reduces `rows` rows, with at most kWindow entries in all, into the target's rows from `at` on.
  void reduce(const i64* indptr, i64 rows, const Target& target, i64 at) {
    reduce(indptr, rows, plain_ ? kCounting.data() : entries_.cols(indptr[0], indptr[rows]), target, at);
  }

  // The same with their columns already read.
  void reduce(const i64* indptr, i64 rows, const i64* cols, const Target& target, i64 at) {
    const Dense& x = product_.x;
    const Slots& slots = target.slots;
    RowRun run{};
    run.first = indptr[0];
    run.cols = cols;
    const void* sources = advance(x.data, plain_ ? indptr[0] * x.stride * size_of(x.dtype) : 0);
    weights_.read(indptr[0], indptr[rows]);
    run.x_stride = x.stride;
    run.out_stride = slots.size * x.columns();
    run.arg_stride = slots.args * x.columns();
    run.unrounded = target.unrounded;
    run.plain = plain_;

    for (i64 row = 0; row < rows; row += run.rows) {
      run.indptr = indptr + row;
      run.rows = tiles_.size() == 1 ? rows : 1;
      while (row + run.rows < rows && run.indptr[run.rows + 1] - run.indptr[0] + run.rows <= kRunEntries) ++run.rows;
      for (int k = 0; k < kReductions; ++k) {
        const i64 offset = (at + row) * run.out_stride + slots.of[k] * x.columns();
        if (slots.of[k] >= 0) run.out[k] = advance(target.out, offset * target.element_size);
      }
      for (int k = 0; k < 2; ++k)
        if (slots.arg_of[k] >= 0) run.arg[k] = target.arg + (at + row) * run.arg_stride + slots.arg_of[k] * x.columns();
      for (const Tile& tile : tiles_) {
        run.weights = weights_.of_head(tile.head);
        run.x = advance(sources, tile.column * size_of(x.dtype));
        run.column = tile.column;
        run.last_vector = tile.last_vector;
        tile.kernel(run);
      }
    }
  }

 private:
  const Product& product_;
  const std::vector<Tile>& tiles_;
  EntryReader entries_;
  WeightReader weights_;
  const bool plain_;
};

// The first row at or after `position`, where each row and each entry counts one.
i64 row_at(const Pattern& pattern, i64 position) {
  const i64* indptr = pattern.indptr;
  const auto before = [&](const i64& offset) { return offset + (&offset - indptr) < position; };
  return std::partition_point(indptr, indptr + pattern.num_rows, before) - indptr;
}

// Returns the rows that it left out for being longer than a window.
std::vector<i64> reduce_short_rows(const Product& product, const std::optional<Index>& order,
                                   const std::vector<Tile>& tiles, const Target& target, int threads) {
  const Pattern& pattern = product.pattern;
  const i64* indptr = pattern.indptr;
  std::vector<i64> long_rows;
  long_rows.reserve(pattern.entries / kWindow);  // so that nothing throws in the critical section
  parallel_ranges(pattern.entries + pattern.num_rows, product.x.columns(), threads, [&](i64 from, i64 to) {
    RowReducer reducer(product, order, tiles);
    for (i64 row = row_at(pattern, from), end = row_at(pattern, to); row < end;) {
      const i64* last = indptr + std::min(end, row + kWindow);
      const i64 stop = std::upper_bound(indptr + row, last + 1, indptr[row] + kWindow) - indptr - 1;
      if (stop > row) {
        reducer.reduce(indptr + row, stop - row, target, row);
        row = stop;
      } else {
#pragma omp critical(distgnn_long_rows)
        long_rows.push_back(row++);
      }
    }
  });
  std::sort(long_rows.begin(), long_rows.end());
  return long_rows;
}

// The same, taking the rows in an order.
std::vector<i64> reduce_ordered_rows(const Product& product, const RowOrder& rows, const std::vector<Tile>& tiles,
                                     const Target& target, int threads) {
  const i64* indptr = product.pattern.indptr;
  const i64 out_bytes = target.slots.size * product.x.columns() * target.element_size;
  const i64 value_bytes = product.values ? product.values->entry_stride * accumulator_size(product.x.dtype) : 0;
  const auto announce = [&](i64 row) {
    prefetch_items(target.out, out_bytes, row, row + 1);
    if (product.values) prefetch_items(product.values->data, value_bytes, indptr[row], indptr[row + 1]);
  };
  parallel_places(rows, threads, [&](i64 from, i64 to) {
    RowReducer reducer(product, std::nullopt, tiles);
    const auto visit = [&](i64 row, const i64* cols) { reducer.reduce(indptr + row, 1, cols, target, row); };
    OrderedRows(product.pattern, rows).walk(from, to, announce, visit);
  });
  return rows_longer_than_a_window(product.pattern);
}

// The statistics of one column over the pieces merged so far.
struct Merged {
  double sum = 0, center = 0, squares = 0, best[2] = {};
  i64 arg[2] = {};

  // `get(reduce)` and `get_arg(k)` describe the next piece, of `n` entries, which follows `seen` others.
  void take(const Slots& slots, i64 seen, i64 n, auto get, auto get_arg) {
    if (slots.has(kSum)) sum += get(kSum);
    if (slots.has(kVar)) {  // Chan's pairwise update
      const double delta = get(kCenter) - center, share = double(n) / double(seen + n);
      center += delta * share;
      squares += get(kVar) * n + delta * (delta * (seen * share));
    }
    for (int k = 0; k < 2; ++k) {
      if (!slots.has(Reduce(kMax + k))) continue;
      const double v = get(Reduce(kMax + k));
      if (seen > 0 && !(k ? v < best[k] : v > best[k]) && !std::isnan(v)) continue;
      best[k] = v;
      if (slots.arg_of[k] >= 0) arg[k] = get_arg(k);
    }
  }

  double result(Reduce reduce, i64 count) const {
    if (reduce == kMax || reduce == kMin) return best[reduce - kMax];
    if (reduce == kSum || reduce == kMean) return reduce == kSum ? sum : sum / count;
    return reduce == kVar ? squares / count : std::sqrt(squares / count);
  }
};

template <class A>
void merge_pieces(const Product& product, const Target& pieces, i64 piece, const Target& target, i64 row) {
  const i64 columns = product.x.columns(), count = product.pattern.indptr[row + 1] - product.pattern.indptr[row];
  const Slots& slots = pieces.slots;
  std::vector<Merged> merged(columns);
  for (i64 seen = 0; seen < count; seen += kWindow, ++piece) {
    const A* results = static_cast<const A*>(pieces.out) + piece * slots.size * columns;
    for (i64 c = 0; c < columns; ++c) {
      const auto get = [&](Reduce reduce) { return double(results[slots.of[reduce] * columns + c]); };
      const auto get_arg = [&](int k) { return pieces.arg[(piece * slots.args + slots.arg_of[k]) * columns + c]; };
      merged[c].take(slots, seen, std::min(kWindow, count - seen), get, get_arg);
    }
  }

  std::vector<A> results;
  for (Reduce reduce : product.reductions)
    for (const Merged& column : merged) results.push_back(column.result(reduce, count));
  void* out = advance(target.out, row * results.size() * target.element_size);
  kernels().by_dtype[static_cast<int>(product.x.dtype)].round(results.data(), out, results.size());
  for (int k = 0; k < 2; ++k)
    for (i64 c = 0; c < columns && target.slots.arg_of[k] >= 0; ++c)
      target.arg[(row * target.slots.args + target.slots.arg_of[k]) * columns + c] = merged[c].arg[k];
}

// The reductions of a piece from which a row's can be merged.
std::vector<Reduce> mergeable(const Slots& slots) {
  std::vector<Reduce> reductions;
  if (slots.has(kSum) || slots.has(kMean)) reductions.push_back(kSum);
  if (slots.has(kMax)) reductions.push_back(kMax);
  if (slots.has(kMin)) reductions.push_back(kMin);
  if (slots.has(kVar) || slots.has(kStd)) reductions.insert(reductions.end(), {kVar, kCenter});
  return reductions;
}

void reduce_long_rows(const Product& product, const std::optional<Index>& order, const std::vector<Tile>& tiles,
                      const std::vector<i64>& rows, const Target& target, int threads) {
  const i64* indptr = product.pattern.indptr;
  std::vector<i64> first_piece{0};
  for (i64 row : rows) first_piece.push_back(first_piece.back() + divide_up(indptr[row + 1] - indptr[row], kWindow));

  const Slots slots(mergeable(target.slots), product.arg);
  const i64 n = first_piece.back(), columns = product.x.columns(), size = accumulator_size(product.x.dtype);
  const Scratch out(n * slots.size * columns * size), arg(n * slots.args * columns * sizeof(i64));
  const Target pieces{slots, out.as(), arg.as<i64>(), size, true};

  parallel_ranges(n, kWindow * (columns + 8), threads, [&](i64 from, i64 to) {
    RowReducer reducer(product, order, tiles);
    for (i64 piece = from; piece < to; ++piece) {
      const i64 i = std::upper_bound(first_piece.begin(), first_piece.end(), piece) - first_piece.begin() - 1;
      const i64 begin = indptr[rows[i]] + (piece - first_piece[i]) * kWindow;
      const i64 bounds[2] = {begin, std::min(begin + kWindow, indptr[rows[i] + 1])};
      reducer.reduce(bounds, 1, pieces, piece);
    }
  });
  const auto merge = product.x.dtype == Dtype::f64 ? merge_pieces<double> : merge_pieces<float>;
  parallel_ranges(rows.size(), 16 * columns, threads, [&](i64 from, i64 to) {
    for (i64 i = from; i < to; ++i) merge(product, pieces, first_piece[i], target, rows[i]);
  });
}

}  // namespace

void spmm_csr(const Product& product, const std::optional<Index>& order, int threads) {
  check_indptr(product.pattern);
  const i64 size = product.pattern.num_rows * product.x.columns();
  if (size == 0) return;
  const Slots slots(product.reductions, product.arg);
  const Target target{slots, product.out, product.arg, size_of(product.x.dtype), false};
  prefer_huge_pages(target.out, size * target.slots.size * target.element_size);
  prefer_huge_pages(target.arg, size * target.slots.args * sizeof(i64));
  const Dense& x = product.x;
  if (x.stride == x.columns())
    prepare_random_reads(x.data, product.pattern.num_cols, x.stride * size_of(x.dtype), product.pattern.entries);

  const std::vector<Tile> tiles = plan_tiles(product, target.slots);
  const auto rows = order ? nullptr : row_order(product.pattern, x.columns() * size_of(x.dtype), threads);
  const std::vector<i64> long_rows = rows ? reduce_ordered_rows(product, *rows, tiles, target, threads)
                                          : reduce_short_rows(product, order, tiles, target, threads);
  if (!long_rows.empty()) reduce_long_rows(product, order, tiles, long_rows, target, threads);

  if (order && product.arg) {
    parallel_ranges(size * target.slots.args, 0, threads, [&](i64 from, i64 to) {
      for (i64* arg = product.arg + from; arg < product.arg + to; ++arg) *arg = *arg < 0 ? -1 : (*order)[*arg];
    });
  }
}

}  // namespace distgnn::sparse
