// Numbers ids in first-seen order. Where they are a good part of a graph's nodes, a table of all nodes does that.
//
// Otherwise it is done in parallel and without atomics. The ids are cut into pieces, and each piece is sorted into
// buckets by the ids' low bits. A bucket's ids then fit a direct table in a core's own cache, which gives each id the
// place where it first occurs. An id's label is the number of first occurrences before that place, read off a bitmap.
#include <atomic>
#include <bit>
#include <cstring>

#include "sampling/hop.h"

namespace distgnn {
namespace {

constexpr i64 kPiece = 1 << 14;  // a multiple of 32, so that no two pieces share a word of the bitmap

struct Item {
  u32 value;  // the id's high bits; later, the place of its first occurrence
  u32 place;
};

// 32 places of the bitmap, and how many first occurrences their piece has before them.
struct Word {
  u32 firsts, before;
};

// Calls store(load(i)) for i below `count`, with several loads ahead of their stores. Cloud machines often disable
// speculative store bypass, so that a load waits for every earlier store's address: this is then 2 to 3 times faster.
template <class Load, class Store>
void load_then_store(u32 count, const Load& load, const Store& store) {
  constexpr u32 kGroup = 8;
  u32 i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    decltype(load(0)) loaded[kGroup];
#pragma GCC unroll 8
    for (u32 j = 0; j < kGroup; ++j) loaded[j] = load(i + j);
    std::atomic_signal_fence(std::memory_order_seq_cst);
#pragma GCC unroll 8
    for (u32 j = 0; j < kGroup; ++j) store(loaded[j]);
  }
  for (; i < count; ++i) store(load(i));
}

template <class Id>
class Relabeller {
 public:
  Relabeller(std::span<const Id> known, std::span<const Id> ids, i64 num_nodes, int threads)
      : known_(known),
        ids_(ids),
        num_nodes_(num_nodes),
        // Places count `known`, then a gap up to a whole piece, then `ids`.
        known_pieces_((std::ssize(known) + kPiece - 1) / kPiece),
        pieces_(known_pieces_ + (std::ssize(ids) + kPiece - 1) / kPiece),
        // Tables of about 2^15 entries and several buckets a thread, but no more buckets than a sort can stream to.
        bucket_bits_(
            std::min<int>(8, std::bit_width(static_cast<u64>(std::max<i64>(num_nodes >> 15, 8 * threads - 1))))),
        buckets_(i64{1} << bucket_bits_),
        threads_(pieces_ > 2 || std::ssize(ids) > 4096 ? threads : 1) {
    check_block_size(pieces_ * kPiece);
    if (num_nodes >> 40) throw BadData("A graph cannot have 2^40 nodes.");
  }

  Relabelled<Id> run() {
    items_ = Buffer<Item>(pieces_ * kPiece);
    bounds_ = Buffer<u32>(pieces_ * (buckets_ + 1));
    words_ = Buffer<Word>(pieces_ * kPiece / 32);
    starts_.assign(pieces_ + 1, 0);
    out_.indices = Buffer<i32>(std::ssize(ids_));
    parallel_for(threads_, pieces_, [&](i64 piece) { vectorised([&] { sort_into_buckets(piece); }); });
    parallel_for(threads_, buckets_, [&](i64 bucket) { find_first_places(bucket); });
    parallel_for(threads_, pieces_, [&](i64 piece) { vectorised([&] { mark_firsts(piece); }); });
    for (i64 piece = 0; piece < pieces_; ++piece) starts_[piece + 1] += starts_[piece];
    out_.nodes = Buffer<Id>(starts_[pieces_]);
    parallel_for(threads_, pieces_, [&](i64 piece) { vectorised([&] { label(piece); }); });
    return std::move(out_);
  }

 private:
  std::span<const Id> ids_of(i64 piece) const {
    const auto rest =
        piece < known_pieces_ ? known_.subspan(piece * kPiece) : ids_.subspan((piece - known_pieces_) * kPiece);
    return rest.first(std::min<i64>(kPiece, std::ssize(rest)));
  }

  i32* indices_of(i64 piece) const { return out_.indices.data() + (piece - known_pieces_) * kPiece; }

  void sort_into_buckets(i64 piece) {
    const Id* ids = ids_of(piece).data();
    const int bits = bucket_bits_;
    const u32 size = ids_of(piece).size(), low = buckets_ - 1, base = piece * kPiece;
    std::make_unsigned_t<Id> highest = 0;
    for (u32 i = 0; i < size; ++i) highest = std::max<decltype(highest)>(highest, ids[i]);
    check_range("node id", static_cast<Id>(highest), num_nodes_);

    u32 counts[256] = {};
    unsigned short within[kPiece];  // each id's place in its bucket
    load_then_store(
        size, [=](u32 i) { return Item{static_cast<u32>(ids[i]) & low, i}; },
        [&](Item id) { within[id.place] = counts[id.value]++; });
    u32* bounds = &bounds_[piece * (buckets_ + 1)];
    bounds[0] = base;
    for (u32 b = 0; b <= low; ++b) bounds[b + 1] = bounds[b] + counts[b];
    load_then_store(
        size, [&, ids, bounds, low](u32 i) { return Item{bounds[ids[i] & low] + within[i], i}; },
        [=, items = items_.data()](Item to) {
          items[to.value] = {static_cast<u32>(ids[to.place] >> bits), base + to.place};
        });
  }

  // Written backwards, each entry ends up with its id's first place. Only written entries are read, so the table is
  // never cleared, and its untouched pages cost nothing.
  void find_first_places(i64 bucket) {
    thread_local Buffer<u32> table;
    u32* first = table.reserve((num_nodes_ >> bucket_bits_) + 1);
    Item* items = items_.data();
    const u32* bounds = &bounds_[bucket];
    const i64 stride = buckets_ + 1;
    for (i64 piece = pieces_ - 1; piece >= 0; --piece) {
      if (piece > 0) {
        const u32* ahead = bounds + (piece - 1) * stride;
        for (u32 i = ahead[0]; i < ahead[1]; i += 8) prefetch(items, i);
      }
      const Item* end = items + bounds[piece * stride + 1];
      load_then_store(
          bounds[piece * stride + 1] - bounds[piece * stride], [=](u32 i) { return *(end - 1 - i); },
          [=](Item item) { first[item.value] = item.place; });
    }
    for (i64 piece = known_pieces_; piece < pieces_; ++piece) {
      for (u32 i = bounds[piece * stride], end = bounds[piece * stride + 1]; i < end; ++i)
        items[i].value = first[items[i].value];
    }
  }

  // Leaves each id's first place where its label will go.
  void mark_firsts(i64 piece) {
    const i32 size = std::ssize(ids_of(piece)), base = piece * kPiece;
    Word* words = &words_[base / 32];
    if (piece < known_pieces_) {
      for (i32 i = 0; i < size; i += 32) words[i / 32] = {~0u, static_cast<u32>(i)};
      starts_[piece + 1] = size;
      return;
    }
    i32* first = indices_of(piece);
    load_then_store(
        size, [items = &items_[base]](u32 i) { return items[i]; },
        [=](Item item) { first[item.place - base] = item.value; });
    u32 count = 0;
    for (i32 i = 0; i < size; i += 32) {
      u32 firsts = 0;
      for (i32 j = 0, end = std::min(32, size - i); j < end; ++j) firsts |= u32{(first + i)[j] == base + i + j} << j;
      words[i / 32] = {firsts, count};
      count += std::popcount(firsts);
    }
    starts_[piece + 1] = count;
  }

  void label(i64 piece) {
    const auto ids = ids_of(piece);
    Id* nodes = out_.nodes.data() + starts_[piece];
    if (piece < known_pieces_) {
      std::copy(ids.begin(), ids.end(), nodes);
      return;
    }
    const Word* words = words_.data();
    const u32* starts = starts_.data();
    const u32 size = ids.size(), base = piece * kPiece;
    i32* indices = indices_of(piece);
    for (u32 i = 0; i < size; ++i) {
      const u32 place = indices[i];
      const Word word = words[place / 32];
      indices[i] = starts[place / kPiece] + word.before + std::popcount(word.firsts & ((1u << place % 32) - 1));
    }
    for (u32 i = 0; i < size; i += 32) {
      for (u32 firsts = words[(base + i) / 32].firsts; firsts; firsts &= firsts - 1)
        *nodes++ = ids[i + std::countr_zero(firsts)];
    }
  }

  const std::span<const Id> known_, ids_;
  const i64 num_nodes_, known_pieces_, pieces_;
  const int bucket_bits_;
  const i64 buckets_;
  const int threads_;
  Buffer<Item> items_;
  Buffer<u32> bounds_;  // per piece, where each bucket starts in items_
  Buffer<Word> words_;
  std::vector<u32> starts_;  // per piece, its first label
  Relabelled<Id> out_;
};

template <class Id>
Relabelled<Id> relabel_by_table(std::span<const Id> known, std::span<const Id> ids, i64 num_nodes, int threads) {
  constexpr u32 kUnseen = ~0u;
  constexpr i64 kAhead = 128;
  const i64 num_known = std::ssize(known), num_ids = std::ssize(ids);
  check_block_size(num_known + num_ids);
  Buffer<u32> table(num_nodes);
  u32* labels = table.data();
  parallel_ranges(threads, num_nodes, 1 << 17,
                  [=](i64 begin, i64 end) { std::memset(labels + begin, 0xff, (end - begin) * sizeof(u32)); });
  for (i64 i = 0; i < num_known; ++i) {
    if (i + kAhead < num_known) prefetch_far(labels, known[i + kAhead]);
    check_range("node id", known[i], num_nodes);
    labels[known[i]] = static_cast<u32>(i);
  }

  // Whether an id is new cannot be predicted, so each is appended, and a repeat is overwritten by the next.
  Buffer<i32> indices(num_ids);
  Buffer<Id> added(std::min(num_ids, num_nodes + 1));
  i64 num_added = 0;
  for (i64 i = 0; i < num_ids; ++i) {
    if (i + kAhead < num_ids) prefetch_far(labels, ids[i + kAhead]);
    const Id id = ids[i];
    check_range("node id", id, num_nodes);
    const u32 found = labels[id];
    indices[i] = labels[id] = std::min(found, static_cast<u32>(num_known + num_added));
    added[num_added] = id;
    num_added += found == kUnseen;
  }

  Buffer<Id> nodes(num_known + num_added);
  std::copy_n(added.data(), num_added, std::copy(known.begin(), known.end(), nodes.data()));
  return {std::move(nodes), std::move(indices)};
}

}  // namespace

template <class Id>
Relabelled<Id> relabel(std::span<const Id> known, std::span<const Id> ids, i64 num_nodes, int threads) {
  // The table takes about a third of the buckets' work, but must be cleared, and only one thread can fill it in.
  const bool table_pays = num_nodes <= std::min<i64>(32 * std::ssize(ids), 1 << 23) && threads < 4;
  if (table_pays) return relabel_by_table(known, ids, num_nodes, threads);
  return Relabeller<Id>(known, ids, num_nodes, threads).run();
}

template Relabelled<i32> relabel(std::span<const i32>, std::span<const i32>, i64, int);
template Relabelled<i64> relabel(std::span<const i64>, std::span<const i64>, i64, int);

}  // namespace distgnn
