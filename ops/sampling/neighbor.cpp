// Neighbor sampling: uniform, through an index of fixed weights, or by a scan of changing ones.
#include <array>
#include <numeric>

#include "sampling/race.h"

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

  void uniform(Chunk<Id>& chunk) const {
    Row rows[kChunkNodes];
    chunk.load_rows(graph_, rows);
    pick_evenly(chunk, rows, graph_.indices);
    chunk.load_sources(graph_);
  }

  void indexed(Chunk<Id>& chunk) const {
    const EdgeIndex index = *index_;
    Row slots[kChunkNodes];
    for (const Id node : chunk.nodes) prefetch(index.starts, node), prefetch(index.counts, node);
    for (i64 i = 0; i < std::ssize(chunk.nodes); ++i) {
      check_range("node id", chunk.nodes[i], graph_.num_nodes);
      slots[i] = index.row(chunk.nodes[i]);
    }
    if (request_.want_weights) {
      for (const Id node : chunk.nodes) prefetch(index.totals, node);
    }
    bool handed_over[kChunkNodes] = {};
    if (index.stride == 1) {
      pick_evenly(chunk, slots, index.words);
    } else if (index.stride == 2) {
      pick_by_alias<2>(chunk, slots, handed_over);
    } else {
      pick_by_alias<3>(chunk, slots, handed_over);
    }
    index.offsets ? load_through_offsets(chunk) : load_indexed_sources(chunk);
    if (request_.want_weights) weigh_indexed(chunk, slots, handed_over);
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

  // Sets the chunk's ends and size, and returns where its picks go. Touching each row of `array` in this short loop
  // lets their page walks overlap, where the long loop that picks would meet them one at a time.
  template <class T>
  i64* lay_out(Chunk<Id>& chunk, const Row* rows, const T* array) const {
    i64 total = 0;
    for (i64 i = 0; i < std::ssize(chunk.nodes); ++i) {
      prefetch(array, rows[i].begin + rows[i].size / 2);
      chunk.ends[i] = total += pick_count(rows[i].size);
    }
    i64* out = chunk.room(total);
    chunk.size = total;
    return out;
  }

  // Picks with equal chances, and prefetches each pick's place in `array`.
  template <class T>
  void pick_evenly(Chunk<Id>& chunk, const Row* rows, const T* array) const {
    const i64 fanout = fanout_;
    i64* out = lay_out(chunk, rows, array);
    for (i64 i = 0; i < std::ssize(chunk.nodes); ++i) {
      const Row row = rows[i];
      const u64 node_key = key_of(chunk.nodes[i]);
      if (takes_all(row.size)) {
        prefetch_row(array, row);
        std::iota(out, out + row.size, row.begin);
      } else if (replace_) {
        for (i64 j = 0; j < fanout; ++j) prefetch(array, out[j] = row.begin + draw_below(node_key, j, row.size));
      } else {
        with_picks(out, row, fanout, [&](auto picks, auto count) {
          pick_distinct(node_key, row.size, count, picks);
          for (i64 j = 0; j < count; ++j) prefetch(array, out[j]);
        });
      }
      out += pick_count(row.size);
    }
  }

  // Each node's first draws are made some nodes early, to prefetch their words, and wait where its picks will go.
  template <int kStride>
  void pick_by_alias(Chunk<Id>& chunk, const Row* rows, bool* handed_over) const {
    constexpr i64 kAhead = 12;
    const auto* slots = reinterpret_cast<const std::array<u32, kStride>*>(index_->words);
    const i64 fanout = fanout_, count = std::ssize(chunk.nodes);
    i64* const first_out = lay_out(chunk, rows, slots);
    float* const weights = request_.want_weights ? chunk.weights.reserve(chunk.size) : nullptr;
    for (i64 ahead = 0, i = -kAhead; i < count; ++ahead, ++i) {
      if (ahead < count) {
        const Row row = rows[ahead];
        i64* out = first_out + chunk.ends[ahead] - pick_count(row.size);
        if (takes_all(row.size)) {
          prefetch_row(slots, row);
          std::iota(out, out + row.size, row.begin);
        } else {
          const u64 node_key = key_of(chunk.nodes[ahead]);
          for (i64 j = 0; j < fanout; ++j) {
            out[j] = static_cast<i64>(draw64(node_key, j));
            prefetch(slots, row.begin + alias_slot(out[j], row.size));
          }
        }
      }
      if (i >= 0 && !takes_all(rows[i].size)) {
        const i64 first = chunk.ends[i] - fanout;
        with_picks(first_out + first, rows[i], fanout, [&](auto picks, auto count) {
          finish_alias_pick<kStride>(chunk.nodes[i], rows[i], count, picks);
          if (picks.count < count) [[unlikely]] {
            hand_over(chunk.nodes[i], rows[i], picks, weights ? weights + first : nullptr);
            handed_over[i] = true;
          }
        });
      }
    }
  }

  // Leaves fewer than `fanout` picks where the table keeps drawing the same edges.
  template <int kStride, class Count, class Picks>
  void finish_alias_pick(Id node, Row row, Count fanout, Picks& picks) const {
    if (row.size > kLongestAliasRow) [[unlikely]] return;
    const u32* words = index_->words + kStride * row.begin;
    const u32 size = static_cast<u32>(row.size);
    const int coin_bits = alias_coin_bits(size);
    const auto accept = [&, replace = replace_](u64 draw) {
      const u32 first = alias_slot(draw, size);
      const u32 slot = std::min(alias_resolve(draw, first, words[kStride * first + 1], coin_bits), size - 1);
      prefetch(words, kStride * slot);
      if (replace || !picks.has(slot)) [[likely]] picks.add(slot);
    };
    for (i64 j = 0; j < fanout; ++j) accept(picks.out[j]);
    if (picks.count == fanout) return;
    const u64 node_key = key_of(node);
    for (i64 j = fanout; picks.count < fanout && j < alias_tries(fanout); ++j) accept(draw64(node_key, j));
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
  void weigh_indexed(Chunk<Id>& chunk, const Row* rows, const bool* handed_over) const {
    // Reading the weights in a short loop of its own lets their cache misses overlap.
    const i64 *picks = chunk.edges.data(), count = chunk.size;
    Buffer<float> weights(count);
    if (index_->stride == 3) {
      for (i64 e = 0; e < count; ++e) weights[e] = float_of(index_->words[3 * picks[e] + 2]);
    } else {
      for (i64 e = 0; e < count; ++e) weights[e] = request_.weights.prob[picks[e]];
    }
    float* out = chunk.weights.data();
    for (i64 i = 0; i < std::ssize(chunk.nodes); ++i) {
      if (handed_over[i]) continue;
      const i64 end = chunk.ends[i], begin = end - pick_count(rows[i].size);
      const double total = index_->totals[chunk.nodes[i]];
      if (takes_all(rows[i].size)) {
        for (i64 e = begin; e < end; ++e) out[e] = share_of(weights[e], total);
      } else {
        DrawWeigher weigher(total, rows[i].size, fanout_);
        for (i64 e = begin; e < end; ++e) out[e] = weigher.next(weights[e]);
      }
    }
  }

  void load_indexed_sources(Chunk<Id>& chunk) const {
    Id* sources = chunk.sources.reserve(chunk.size);
    const i64* slots = chunk.edges.data();
    const u32* words = index_->words;
    for (i64 i = 0, count = chunk.size, stride = index_->stride; i < count; ++i) sources[i] = words[slots[i] * stride];
  }

  // Turns the chunk's slots into edge positions on the way.
  void load_through_offsets(Chunk<Id>& chunk) const {
    Row rows[kChunkNodes];
    chunk.load_rows(graph_, rows);
    for (i64 i = 0, e = 0; i < std::ssize(chunk.nodes); ++i) {
      for (; e < chunk.ends[i]; ++e) {
        const i64 offset = index_->words[chunk.edges[e] * index_->stride];
        check_range("the sampling index's edge", offset, rows[i].size);
        prefetch(graph_.indices, chunk.edges[e] = rows[i].begin + offset);
      }
    }
    chunk.load_sources(graph_);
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
  if (!request.weights) return collect_hop(request, false, [&](Chunk<Id>& chunk) { pick.uniform(chunk); });
  if (index) return collect_hop(request, request.want_weights, [&](Chunk<Id>& chunk) { pick.indexed(chunk); });
  return collect_hop(request, request.want_weights, [&](Chunk<Id>& chunk) { pick.scanned(chunk); });
}

template Hop<i32> pick_neighbors(const HopRequest<i32>&, u64, bool, const EdgeIndex*);
template Hop<i64> pick_neighbors(const HopRequest<i64>&, u64, bool, const EdgeIndex*);

}  // namespace distgnn
