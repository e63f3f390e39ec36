// These loops wait for scattered rows, not for arithmetic, so they are compiled for the portable vectors alone.
#include <cmath>

#include "sparse/kernels/vec.h"
#include "sparse/runtime.h"
#include "sparse/slot_reader.h"

namespace distgnn::sparse {
namespace {

// Rows are scattered over gigabytes, so they are fetched this many ahead.
constexpr i64 kAhead = 16;

template <class A>
constexpr int kLanesOf = kVectorBytes / sizeof(A);

// A min is the negated max of the negated rows. `rows` has kAhead more, of which `ahead` bytes are prefetched.
template <Reduce How, int L, int N, class A>
DISTGNN_INLINE void reduce_tile(const A* const* rows, i64 count, i64 column, i64 ahead, A factor, A* out) {
  Vec<A, L> acc[N];
  const auto take = [&](i64 i, int n) __attribute__((always_inline)) {
    const Vec<A, L> v = load<L>(rows[i] + column + n * L);
    return How == kMin ? -v : v;
  };
  prefetch(rows[kAhead], ahead);
  DISTGNN_UNROLL for (int n = 0; n < N; ++n) acc[n] = take(0, n);
  for (i64 i = 1; i < count; ++i) {
    prefetch(rows[i + kAhead], ahead);
    DISTGNN_UNROLL for (int n = 0; n < N; ++n) acc[n] = How == kSum ? acc[n] + take(i, n) : larger(acc[n], take(i, n));
  }
  DISTGNN_UNROLL for (int n = 0; n < N; ++n) store<L>(out + column + n * L, acc[n] * (How == kMin ? -factor : factor));
}

template <Reduce How, class A>
void reduce_rows(const A* const* rows, i64 count, i64 width, i64 ahead, A factor, A* out) {
  constexpr int L = kLanesOf<A>;
  i64 column = 0;
  for (; column + 8 * L <= width; column += 8 * L, ahead = 0) {
    reduce_tile<How, L, 8>(rows, count, column, ahead, factor, out);
  }
  for (; column + 2 * L <= width; column += 2 * L, ahead = 0) {
    reduce_tile<How, L, 2>(rows, count, column, ahead, factor, out);
  }
  for (; column < width && width >= L; column += L, ahead = 0) {  // the last vector may overlap the one before
    reduce_tile<How, L, 1>(rows, count, std::min(column, width - L), ahead, factor, out);
  }
  for (; column < width; ++column, ahead = 0) reduce_tile<How, 1, 1>(rows, count, column, ahead, factor, out);
}

// Fills the rows of one range of dst nodes.
template <class A>
class SlotFiller {
 public:
  SlotFiller(const SlotInputs<A>& inputs, const SlotReader<A>& reader, const std::vector<Matrix<A>>& matrices)
      : in_(inputs), reader_(reader), matrices_(matrices) {}

  void fill(i64 from, i64 to) {
    list_rows(from, to);
    const A* const* rows = rows_.data();
    for (i64 dst = from; dst < to; ++dst) {
      const auto [m, row] = reader_.row_of(dst);
      A* out = matrices_[m].row(row);
      const i64 own_width = in_.own_widths[m];
      std::fill(out + own_width, out + matrices_[m].width, A(0));
      reduce_rows<kSum>(rows++, 1, own_width, bytes_ahead(own_width), A(1), out);
      out[own_width] = 1;
      for (i64 g = in_.row_groups[dst]; g < in_.row_groups[dst + 1]; ++g) {
        const Group group = reader_.group(g, m);
        fill_slot(group, rows, out + group.slot.column);
        rows += group.size;
      }
    }
  }

 private:
  // The row that is fetched ahead may be another type's, and so wider than this one.
  static i64 bytes_ahead(i64 width) { return std::max<i64>(width * sizeof(A), 64); }

  // The addresses of all input rows, in the order in which they will be read.
  void list_rows(i64 from, i64 to) {
    const i64 entries = in_.group_entries[in_.row_groups[to]] - in_.group_entries[in_.row_groups[from]];
    rows_.assign(to - from + entries + kAhead, nullptr);
    const A** next = rows_.data();
    for (i64 dst = from; dst < to; ++dst) {
      const MatrixRow at = reader_.row_of(dst);
      *next++ = in_.table.row(reader_.table_row(dst));
      for (i64 g = in_.row_groups[dst]; g < in_.row_groups[dst + 1]; ++g) {
        const Group group = reader_.group(g, at.matrix);
        for (i64 e = group.first; e < group.first + group.size; ++e) {
          *next++ = in_.table.row(reader_.table_row(in_.sources[e]));
        }
      }
    }
  }

  void fill_slot(const Group& group, const A* const* sources, A* out) {
    out = put_reductions(group, sources, group.slot.width, out);
    if (in_.edges.width > 0) {
      edge_rows_.assign(group.size + kAhead, nullptr);
      for (i64 i = 0; i < group.size; ++i) edge_rows_[i] = in_.edges.row(group.first + i);
      out = put_reductions(group, edge_rows_.data(), in_.edges.width, out);
    }
    if (group.slot.num_ages > 0) out = put_ages(group, out);
    out[0] = 1;
    if (!group.slot.is_single) out[1] = std::log2(A(group.count) + 1);
  }

  A* put_reductions(const Group& group, const A* const* rows, i64 width, A* out) const {
    for (i64 k = 0; k < reader_.copies(group.slot); ++k, out += width) {
      const Reduce how = in_.reductions[k];
      const auto reduce =
          how == kMax ? reduce_rows<kMax, A> : how == kMin ? reduce_rows<kMin, A> : reduce_rows<kSum, A>;
      reduce(rows, group.size, width, k == 0 ? bytes_ahead(width) : 0, reader_.factor(how, group), out);
    }
    return out;
  }

  // An age's columns are 0 up to the one that it falls in, and 1 after that. So their sum needs only a histogram.
  A* put_ages(const Group& group, A* out) const {
    const i64 first = group.slot.first_age, count = group.slot.num_ages;
    const A start = in_.age_start, step = in_.age_step, scale = in_.age_scale;
    const auto position_of = [&](i64 e) {
      const A position = (std::log2(A(std::max<i64>(in_.ages[e], 1))) - start) / step - A(first);
      return position > 0 ? std::min(position, A(count)) : A(0);
    };
    const auto put_one = [&](A position, A factor) {
      for (int k = 0; k < count; ++k) out[k] = factor * std::min(std::max(A(k + 1) - position, A(0)), A(1));
    };
    if (group.slot.is_single) {
      put_one(position_of(group.first), scale);
      return out + count;
    }

    A parts[kAgeColumns + 1] = {}, inside[kAgeColumns + 1] = {}, youngest = count, oldest = 0;
    for (i64 e = group.first; e < group.first + group.size; ++e) {
      const A position = position_of(e);
      const int column = static_cast<int>(position);
      parts[column] += A(column + 1) - position;
      inside[column] += 1;
      youngest = std::min(youngest, position);
      oldest = std::max(oldest, position);
    }
    for (const Reduce how : in_.reductions) {
      if (how == kMax || how == kMin) {
        put_one(how == kMax ? youngest : oldest, scale);
      } else {
        const A factor = scale * reader_.factor(how, group);
        A younger = 0;
        for (i64 k = 0; k < count; younger += inside[k++]) out[k] = factor * (younger + parts[k]);
      }
      out += count;
    }
    return out;
  }

  const SlotInputs<A>& in_;
  const SlotReader<A>& reader_;
  const std::vector<Matrix<A>>& matrices_;
  std::vector<const A*> rows_, edge_rows_;
};

// Adds the gradient of columns [begin, end) of every input row. Rows are shared among dst nodes, but columns are not.
template <class A>
class GradientSpreader {
 public:
  GradientSpreader(const SlotInputs<A>& inputs, const SlotReader<A>& reader, i64 begin, i64 end)
      : in_(inputs), reader_(reader), begin_(begin), end_(end), shared_(end - begin), unclaimed_(end - begin) {}

  void add_own(i64 dst, i64 width, const A* gradient, Matrix<A> of_table) const {
    if (!of_table.data || width <= begin_) return;
    add(gradient + begin_, size_in(width), of_table.row(reader_.table_row(dst)) + begin_);
  }

  // `reduced` and `gradient` start at the first reduction of `table`, whose row for entry e is row_of(e).
  template <class RowOf>
  void add_group(const Group& group, i64 width, const A* reduced, const A* gradient, Matrix<const A> table,
                 Matrix<A> of_table, const RowOf& row_of) {
    if (!of_table.data || width <= begin_) return;
    const i64 size = size_in(width), last = group.first + group.size;
    const auto target = [&](i64 e) { return of_table.row(row_of(e)) + begin_; };
    if (group.slot.is_single) return add(gradient + begin_, size, target(group.first));

    A *__restrict shared = shared_.data(), *__restrict unclaimed = unclaimed_.data();
    bool any_shared = false;
    std::fill_n(shared, size, A(0));
    for (i64 k = 0; k < std::ssize(in_.reductions); ++k) {
      const Reduce how = in_.reductions[k];
      const A *given = gradient + k * width + begin_, *best = reduced + k * width + begin_;
      if (how == kSum || how == kMean) {
        const A factor = reader_.factor(how, group);
        for (i64 c = 0; c < size; ++c) shared[c] += factor * given[c];
        any_shared = true;
        continue;
      }
      std::copy_n(given, size, unclaimed);
      for (i64 e = group.first; e < last; ++e) {
        claim(table.row(row_of(e)) + begin_, best, size, unclaimed, target(e));
      }
    }
    for (i64 e = group.first; e < last && any_shared; ++e) {
      prefetch(target(std::min(e + kAhead / 4, last - 1)), size * sizeof(A));
      add(shared, size, target(e));
    }
  }

 private:
  i64 size_in(i64 width) const { return std::min(end_, width) - begin_; }

  static void add(const A* __restrict from, i64 size, A* __restrict to) {
    for (i64 c = 0; c < size; ++c) to[c] += from[c];
  }

  static void claim(const A* __restrict row, const A* __restrict best, i64 size, A* __restrict unclaimed,
                    A* __restrict to) {
    for (i64 c = 0; c < size; ++c) {
      const A left = unclaimed[c], won = row[c] == best[c] ? left : A(0);
      to[c] += won;
      unclaimed[c] = left - won;
    }
  }

  const SlotInputs<A>& in_;
  const SlotReader<A>& reader_;
  const i64 begin_, end_;
  std::vector<A> shared_, unclaimed_;
};

}  // namespace

template <class A>
void fill_slots(const SlotInputs<A>& inputs, const std::vector<Matrix<A>>& matrices, int threads) {
  const SlotReader<A> reader(inputs, matrices);
  const i64 rows_per_dst = 1 + std::ssize(inputs.sources) / std::max<i64>(reader.num_dst(), 1);
  parallel_ranges(reader.num_dst(), rows_per_dst * (inputs.table.width + kAgeColumns), threads,
                  [&](i64 from, i64 to) { SlotFiller<A>(inputs, reader, matrices).fill(from, to); });
}

template <class A>
void add_slot_gradients(const SlotInputs<A>& in, const std::vector<Matrix<const A>>& matrices,
                        const std::vector<Matrix<const A>>& gradients, Matrix<A> of_table, Matrix<A> of_edges,
                        int threads) {
  const SlotReader<A> reader(in, matrices);
  const i64 widest = std::max(of_table.width, of_edges.width);
  const i64 tile = 32 * std::max<i64>(divide_up(widest, 32 * threads), 1);  // whole cache lines
  parallel_tasks(divide_up(widest, tile), threads, [&](i64 task) {
    GradientSpreader<A> spreader(in, reader, task * tile, (task + 1) * tile);
    for (i64 dst = 0; dst < reader.num_dst(); ++dst) {
      const auto [m, row] = reader.row_of(dst);
      const A *reduced = matrices[m].row(row), *gradient = gradients[m].row(row);
      spreader.add_own(dst, in.own_widths[m], gradient, of_table);
      for (i64 g = in.row_groups[dst]; g < in.row_groups[dst + 1]; ++g) {
        const Group group = reader.group(g, m);
        const Slot& slot = group.slot;
        const i64 at = slot.column, edges_at = at + reader.copies(slot) * slot.width;
        spreader.add_group(group, slot.width, reduced + at, gradient + at, in.table, of_table,
                           [&](i64 e) { return reader.table_row(in.sources[e]); });
        spreader.add_group(group, in.edges.width, reduced + edges_at, gradient + edges_at, in.edges, of_edges,
                           [](i64 e) { return e; });
      }
    }
  });
}

#define DISTGNN_INSTANTIATE(A)                                                                              \
  template void fill_slots(const SlotInputs<A>&, const std::vector<Matrix<A>>&, int);                       \
  template void add_slot_gradients(const SlotInputs<A>&, const std::vector<Matrix<const A>>&,               \
                                   const std::vector<Matrix<const A>>&, Matrix<A>, Matrix<A>, int);
DISTGNN_INSTANTIATE(float)
DISTGNN_INSTANTIATE(double)

}  // namespace distgnn::sparse
