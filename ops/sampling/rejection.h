// The pick for weights that change. It costs about its fanout, and keeps nothing per edge that a change would outdate.
#pragma once

#include "sampling/rejection_rules.h"
#include "sampling/sampling.h"

namespace distgnn {

// `bounds` has an item for each of the graph's rows. This writes those of `request.nodes`, which has no repeats.
template <class Id>
void fill_bounds(const HopRequest<Id>& request, RowBound* bounds);

template <class Id>
Hop<Id> pick_by_rejection(const HopRequest<Id>& request, u64 key, bool replace, const RowBound* bounds);

}  // namespace distgnn
