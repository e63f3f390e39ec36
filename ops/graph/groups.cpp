#include "graph/groups.h"

#include <limits>

namespace distgnn {

template <class Id>
TypeOrder order_by_type(std::span<const Id> nodes, TypeRanges ranges) {
  for (const i64 type : ranges.types) check_range("node type", type, ranges.num_types);
  const i64 count = std::ssize(nodes), num_ranges = std::ssize(ranges.starts);
  TypeOrder out;
  out.node_types = Buffer<i32>(count);
  std::vector<i64> sizes(ranges.num_types);
  bool is_scattered = false;
  for (i64 begin = 0, end = 0; begin < count; begin = end) {
    const i64 range = std::ranges::upper_bound(ranges.starts, nodes[begin]) - ranges.starts.begin() - 1;
    if (range < 0) throw BadData("Node " + std::to_string(nodes[begin]) + " has no type.");
    const i64 low = ranges.starts[range], type = ranges.types[range];
    const i64 high = range + 1 < num_ranges ? ranges.starts[range + 1] : std::numeric_limits<i64>::max();
    do out.node_types[end++] = static_cast<i32>(type);
    while (end < count && nodes[end] >= low && nodes[end] < high);
    if (sizes[type] == 0) out.types.push_back(type);
    is_scattered |= type != out.types.back();
    sizes[type] += end - begin;
  }

  if (is_scattered) std::ranges::sort(out.types);
  std::vector<i64> next(ranges.num_types);
  i64 total = 0;
  for (const i64 type : out.types) {
    out.sizes.push_back(sizes[type]);
    next[type] = std::exchange(total, total + sizes[type]);
  }
  if (!is_scattered) return out;
  out.order = Buffer<i64>(count), out.places = Buffer<i64>(count);
  for (i64 i = 0; i < count; ++i) out.order[out.places[i] = next[out.node_types[i]]++] = i;
  return out;
}

template TypeOrder order_by_type(std::span<const i32>, TypeRanges);
template TypeOrder order_by_type(std::span<const i64>, TypeRanges);

Groups find_groups(std::span<const i64> indptr, i64 num_entries, EntryFields fields, const i32* row_types,
                   std::span<const i64> dst_types) {
  if (indptr.front() != 0 || indptr.back() != num_entries || !std::ranges::is_sorted(indptr)) {
    throw std::invalid_argument("The block's offsets must rise from 0 to its number of entries.");
  }
  const i64 num_rows = std::ssize(indptr) - 1, num_relations = std::ssize(dst_types);
  Groups out{0, Buffer<i64>(num_rows + 1), Buffer<i64>(num_entries + 1), Buffer<i32>(num_entries),
             Buffer<i32>(num_entries), Buffer<i32>(num_entries), {}};
  std::vector<RelationSpan> spans(num_relations, {-1, 0, std::numeric_limits<i64>::max(), 0});
  i64 count = 0;
  for (i64 row = 0; row < num_rows; ++row) {
    out.row_groups[row] = count;
    for (i64 begin = indptr[row], end; begin < indptr[row + 1]; begin = end, ++count) {
      const i32 relation = fields.relations ? fields.relations[begin] : 0;
      if (relation < 0 || relation >= num_relations || dst_types[relation] != row_types[row]) {
        throw std::invalid_argument(
            "The block has a relation or a type that does not fit the model's description of the graph.");
      }
      end = fields.relations ? begin + 1 : indptr[row + 1];
      while (end < indptr[row + 1] && fields.relations[end] == relation) ++end;
      out.indptr[count] = begin;
      out.dst[count] = static_cast<i32>(row);
      out.relations[count] = relation;
      out.counts[count] = fields.counts ? fields.counts[begin] : fields.degrees[row];

      RelationSpan& span = spans[relation];
      span.relation = relation;
      span.largest = std::max({span.largest, end - begin, i64{out.counts[count]}});
      for (i64 e = begin; e < end && fields.ages; ++e) {
        span.youngest = std::min(span.youngest, fields.ages[e]);
        span.oldest = std::max(span.oldest, fields.ages[e]);
      }
    }
  }
  out.count = out.row_groups[num_rows] = count;
  out.indptr[count] = num_entries;
  std::ranges::copy_if(spans, std::back_inserter(out.spans), [](const auto& span) { return span.relation >= 0; });
  return out;
}

}  // namespace distgnn
