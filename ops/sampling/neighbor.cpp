// Neighbor sampling: uniform, through an index of fixed weights, or by a scan of changing ones.
#include <numeric>

#include "sampling/floyd.h"
#include "sampling/race.h"
#include "sampling/sized_hop.h"

namespace distgnn {
namespace {

// A PickList with a hash table, for fanouts at which searching the list would be slow.
struct PickSet : PickList {
  Buffer<i64> table;

  PickSet(PickList list, i64 fanout) : PickList(list), table(std::bit_ceil(static_cast<u64>(4 * fanout))) {
    std::fill_n(table.data(), table.size(), -1);
  }
  i64& entry(i64 slot) const {
    u64 place = mix64(slot);
    while (table[place &= table.size() - 1] >= 0 && table[place] != slot) ++place;
    return table[place];
  }
  bool has(i64 slot) const { return entry(slot) >= 0; }
  void add(i64 slot) { PickList::add(entry(slot) = slot); }
};

// Calls use(picks, fanout) with an empty list at `out`. The usual fanouts are constants, so that their loops unroll.
template <class Use>
void with_picks(i64* out, Row row, i64 fanout, const Use& use) {
  const PickList list{out, row.begin, 0};
  if (fanout == 5) return use(list, std::integral_constant<i64, 5>{});
  if (fanout == 10) return use(list, std::integral_constant<i64, 10>{});
  if (fanout <= 32) return use(list, fanout);
  use(PickSet(list, fanout), fanout);
}

// Asks for the first of `stride` items at each of `places`. Only in so short a loop do the page walks overlap.
template <class T>
void prefetch_all(const T* array, const i64* places, i64 count, i64 stride = 1) {
  for (i64 i = 0; i < count; ++i) prefetch_far(array, stride * places[i]);
}

template <class Id>
class NeighborPick {
 public:
  NeighborPick(const HopRequest<Id>& request, u64 key, bool replace, const EdgeIndex* index)
      : request_(request),
        graph_(request.graph),
        fanout_(request.fanout),
        key_(key),
        replace_(replace),
        index_(index) {}

  Hop<Id> uniform() const {
    return collect_sized_hop(
        request_, false, [&](std::span<const Id> nodes, Row* rows) { find_rows(graph_, nodes, rows); },
        [&](Row row) { return pick_count(row.size); },
        [&](const SizedChunk<Id>& chunk) {
          pick_evenly(chunk);
          load_sources(chunk);
        });
  }

  // Until load_through_offsets(), rows and edges are the index's slots.
  Hop<Id> indexed() const {
    return collect_sized_hop(
        request_, request_.want_weights, [&](std::span<const Id> nodes, Row* rows) { find_slots(nodes, rows); },
        [&](Row row) { return pick_count(row.size); },
        [&](const SizedChunk<Id>& chunk) { vectorised([&] { pick_indexed(chunk); }); });
  }

  void scanned(Chunk<Id>& chunk) const {
    scan_chunk(request_, chunk, false, [&](i64 i, Row row, RowScan& scan) {
      const i64 eligible = scan.load_weights(request_.weights);
      if (takes_all(eligible)) return keep_whole_row(chunk, row, scan, eligible, request_.want_weights);
      i64* out = chunk.room(fanout_);
      const i64 count = draw_by_scan(key_of(chunk.nodes[i]), replace_, row, scan, fanout_, out);
      if (request_.want_weights) {
        const DrawWeigher weigher(total_weight(scan), eligible, fanout_);
        weigh_race(scan, row, out, count, weigher, chunk.room_for_weights(count));
      }
      chunk.size += count;
    });
  }

 private:
  u64 key_of(Id node) const { return draw64(key_, graph_.id_of(node)); }
  bool takes_all(i64 size) const { return keeps_every_edge(size, fanout_, replace_); }
  i64 pick_count(i64 size) const { return takes_all(size) ? size : fanout_; }

  void find_slots(std::span<const Id> nodes, Row* rows) const {
    const EdgeIndex index = *index_;
    for (const Id node : nodes) prefetch_far(index.starts, node), prefetch_far(index.counts, node);
    for (i64 i = 0; i < std::ssize(nodes); ++i) {
      check_range("node id", nodes[i], graph_.num_nodes);
      rows[i] = index.row(nodes[i]);
    }
  }

  void pick_indexed(const SizedChunk<Id>& chunk) const {
    if (chunk.weights) {
      for (const Id node : chunk.nodes) prefetch_far(index_->totals, node);
    }
    bool handed_over[kChunkNodes] = {};
    if (index_->stride == 1) {
      pick_evenly(chunk);
      prefetch_all(index_->words, chunk.edges, chunk.size);
    } else {
      pick_by_alias(chunk, handed_over);
    }
    index_->offsets ? load_through_offsets(chunk) : load_indexed_sources(chunk);
    if (chunk.weights) weigh_indexed(chunk, handed_over);
  }

  // Picks with equal chances.
  __attribute__((noinline)) void pick_evenly(const SizedChunk<Id>& chunk) const {
    static_assert(kSparePicks >= kMostLaneFanout);
    const i64 fanout = fanout_, count = std::ssize(chunk.nodes);
    const Row* rows = chunk.rows;
    i64* out = chunk.edges;
    const bool fit_lanes = std::all_of(rows, rows + count, [](Row row) { return row.size <= kLongestLaneRow; });
    if (!replace_ && fanout > 0 && fanout <= kMostLaneFanout && fit_lanes) {
      i64 ids[kChunkNodes];
      for (i64 i = 0; i < count; ++i) ids[i] = graph_.id_of(chunk.nodes[i]);
      return pick_distinct_in_lanes({rows, rows + count}, ids, key_, fanout, out);
    }
    for (i64 i = 0; i < count; ++i) {
      const Row row = rows[i];
      const u64 node_key = key_of(chunk.nodes[i]);
      if (takes_all(row.size)) {
        std::iota(out, out + row.size, row.begin);
      } else if (replace_) {
        for (i64 j = 0; j < fanout; ++j) out[j] = row.begin + draw_below(node_key, j, row.size);
      } else {
        PickSet picks({out, row.begin, 0}, fanout);
        pick_distinct(node_key, row.size, fanout, picks);
      }
      out += pick_count(row.size);
    }
  }

  // Makes every row's first `fanout` draws, which wait where its picks will go until their words have been fetched.
  // Rows whose draws repeat an edge go on last, by when the words of their next draws have been fetched too.
  void pick_by_alias(const SizedChunk<Id>& chunk, bool* handed_over) const {
    const i64 fanout = fanout_, count = std::ssize(chunk.nodes), stride = index_->stride;
    const Row* const rows = chunk.rows;
    Positions scratch(chunk.size);
    i64 *const out = chunk.edges, *const first_reads = scratch.data();
    for (i64 i = 0, e = 0; i < count; ++i) {
      const Row row = rows[i];
      if (takes_all(row.size)) {
        for (i64 j = 0; j < row.size; ++j, ++e) out[e] = first_reads[e] = row.begin + j;
        continue;
      }
      const u64 node_key = key_of(chunk.nodes[i]);
      for (i64 j = 0; j < fanout; ++j, ++e) {
        const u64 draw = draw64(node_key, j);
        out[e] = static_cast<i64>(draw);
        first_reads[e] = row.begin + alias_slot(draw, row.size);
      }
    }
    prefetch_all(index_->words + 1, first_reads, chunk.size, stride);

    struct Unfinished {
      i64 place, picked;
    } unfinished[kChunkNodes];
    i64 num_unfinished = 0;
    for (i64 i = 0; i < count; ++i) {
      const Row row = rows[i];
      if (takes_all(row.size)) continue;
      with_picks(out + chunk.ends[i] - fanout, row, fanout, [&](auto picks, auto draws) {
        if (row.size <= kLongestAliasRow) [[likely]] {
          for (i64 j = 0; j < draws; ++j) accept(picks.out[j], row, picks);
        }
        if (picks.count == draws) return;
        unfinished[num_unfinished++] = {i, picks.count};
        const u64 node_key = key_of(chunk.nodes[i]);
        for (i64 j = draws; j <= 2 * draws - picks.count; ++j) {
          prefetch_far(index_->words + 1, stride * (row.begin + alias_slot(draw64(node_key, j), row.size)));
        }
      });
    }

    for (const auto [i, picked] : std::span(unfinished, num_unfinished)) {
      const Row row = rows[i];
      const i64 first = chunk.ends[i] - fanout;
      const u64 node_key = key_of(chunk.nodes[i]);
      const i64 tries = row.size <= kLongestAliasRow ? alias_tries(fanout) : 0;
      with_picks(out + first, row, fanout, [&, picked = picked, i = i](auto picks, auto) {
        while (picks.count < picked) picks.add(picks.out[picks.count] - row.begin);
        for (i64 j = fanout; picks.count < fanout && j < tries; ++j) accept(draw64(node_key, j), row, picks);
        if (picks.count < fanout) [[unlikely]] {
          hand_over(chunk.nodes[i], row, picks, chunk.weights ? chunk.weights + first : nullptr);
          handed_over[i] = true;
        }
      });
    }
  }

  // Adds the slot that the row's alias table gives for `draw`, unless that would be a repeat.
  template <class Picks>
  void accept(u64 draw, Row row, Picks& picks) const {
    const i64 stride = index_->stride;
    const u32* words = index_->words + stride * row.begin;
    const u32 size = static_cast<u32>(row.size), first = alias_slot(draw, size);
    const u32 slot = std::min(alias_resolve(draw, first, words[stride * first + 1], alias_coin_bits(size)), size - 1);
    prefetch_far(words, stride * slot);
    prefetch_far(words, stride * slot + stride - 1);  // a slot may straddle two lines
    if (replace_ || !picks.has(slot)) [[likely]] picks.add(slot);
  }

  // Completes the picks by a scan of the row without the edges that are picked already. Writes the edge weights of
  // all of them to `weights`, unless that is null.
  __attribute__((noinline)) void hand_over(Id node, Row slots, PickList picks, float* weights) const {
    vectorised([&] {
      const Row row = graph_.row(node);
      RowScan scan;
      scan.start(row, graph_.num_edges);
      Buffer<i64> edges(scan.load_weights(request_.weights));
      if (scan.keep_eligible(edges.data()) != slots.size) {
        throw BadData("Edge weights changed after their index was built. Change them with set_weights().");
      }
      DrawWeigher weigher(index_->totals[node], slots.size, fanout_);
      for (i64 j = 0; j < picks.count; ++j) {
        float& weight = scan.weights[edges[picks.out[j] - slots.begin] - row.begin];
        if (weights) weights[j] = weigher.next(weight);
        weight = 0;
      }
      i64* out = picks.out + picks.count;
      const i64 count = draw_by_scan(key_of(node), replace_, row, scan, fanout_ - picks.count, out);
      if (weights) weigh_race(scan, row, out, count, weigher, weights + picks.count);
      for (i64 j = 0; j < count; ++j) {
        out[j] = slots.begin + (std::lower_bound(edges.data(), edges.data() + slots.size, out[j]) - edges.data());
      }
    });
  }

  // The edge weights of the rows that were not handed over, whose picks stand in the order of their draws.
  void weigh_indexed(const SizedChunk<Id>& chunk, const bool* handed_over) const {
    const Row* rows = chunk.rows;
    const bool in_index = index_->stride == 3;
    if (!in_index) prefetch_all(request_.weights.prob, chunk.edges, chunk.size);
    const auto weight = [in_index, picks = chunk.edges, words = index_->words, prob = request_.weights.prob](i64 e) {
      return in_index ? float_of(words[3 * picks[e] + 2]) : prob[picks[e]];
    };
    float* out = chunk.weights;
    for (i64 i = 0; i < std::ssize(chunk.nodes); ++i) {
      if (handed_over[i]) continue;
      const i64 end = chunk.ends[i], begin = end - pick_count(rows[i].size);
      const double total = index_->totals[chunk.nodes[i]];
      if (takes_all(rows[i].size)) {
        for (i64 e = begin; e < end; ++e) out[e] = share_of(weight(e), total);
      } else {
        DrawWeigher weigher(total, rows[i].size, fanout_);
        for (i64 e = begin; e < end; ++e) out[e] = weigher.next(weight(e));
      }
    }
  }

  void load_sources(const SizedChunk<Id>& chunk) const {
    prefetch_all(graph_.indices, chunk.edges, chunk.size);
    for (i64 e = 0, count = chunk.size; e < count; ++e) chunk.sources[e] = graph_.indices[chunk.edges[e]];
  }

  void load_indexed_sources(const SizedChunk<Id>& chunk) const {
    const i64 count = chunk.size, stride = index_->stride;
    for (i64 e = 0; e < count; ++e) chunk.sources[e] = index_->words[chunk.edges[e] * stride];
  }

  // Turns the chunk's slots into edge positions on the way.
  void load_through_offsets(const SizedChunk<Id>& chunk) const {
    Row rows[kChunkNodes];
    find_rows(graph_, chunk.nodes, rows);
    for (i64 i = 0, e = 0; i < std::ssize(chunk.nodes); ++i) {
      for (; e < chunk.ends[i]; ++e) {
        const i64 offset = index_->words[chunk.edges[e] * index_->stride];
        check_range("the sampling index's edge", offset, rows[i].size);
        chunk.edges[e] = rows[i].begin + offset;
      }
    }
    load_sources(chunk);
  }

  const HopRequest<Id>& request_;
  const Csc<Id> graph_;
  const i64 fanout_;
  const u64 key_;
  const bool replace_;
  const EdgeIndex* const index_;
};

}  // namespace

template <class Id>
Hop<Id> pick_neighbors(const HopRequest<Id>& request, u64 key, bool replace, const EdgeIndex* index) {
  const NeighborPick<Id> pick(request, key, replace, index);
  if (!request.weights) return pick.uniform();
  if (index) return pick.indexed();
  return collect_hop(request, request.want_weights, [&](Chunk<Id>& chunk) { pick.scanned(chunk); });
}

template Hop<i32> pick_neighbors(const HopRequest<i32>&, u64, bool, const EdgeIndex*);
template Hop<i64> pick_neighbors(const HopRequest<i64>&, u64, bool, const EdgeIndex*);

}  // namespace distgnn
