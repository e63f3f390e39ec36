"""Scores pairs of nodes from their embeddings, in parts of bounded size."""

from collections import Counter

import numpy as np
import torch

from distgnn.graph.arrays import slices
from distgnn.training.tasks import link_metrics
from distgnn.training.tasks.link_negatives import Negatives
from distgnn.training.tasks.query import Lookup
from distgnn.training.tasks.task import Reporting

# A part gathers about this many numbers of embeddings.
PART, PARTS_PER_NOTE = 1 << 21, 64


def for_decoder(embeddings: np.ndarray, decoder: torch.nn.Module) -> torch.Tensor:
    """On the device of the decoder's parameters, and in their type, if it has any."""
    tensor = torch.from_numpy(np.require(embeddings, requirements="W"))
    weight = next(decoder.parameters(), None)
    return tensor if weight is None else tensor.to(weight)


class PairScorer:
    def __init__(self, decoder: torch.nn.Module, embeddings: Lookup, dim: int) -> None:
        self._decoder, self._embeddings, self._part_size = decoder, embeddings, max(PART // dim, 1)

    @torch.no_grad()
    def scores(self, src: np.ndarray, targets: np.ndarray, relations: np.ndarray | None = None) -> np.ndarray:
        """`[n, k]` for `[n]` sources and `[n, k]` targets."""
        left = for_decoder(self._embeddings(src), self._decoder)
        right = for_decoder(self._embeddings(targets.ravel()), self._decoder)
        numbers = None if relations is None else torch.tensor(relations[:, None], device=left.device)
        return self._decoder(left.unsqueeze(1), right.unflatten(0, targets.shape), numbers).cpu().numpy()

    def measure(
        self, names: list[str], split: str, edges: np.ndarray, negatives: Negatives
    ) -> Reporting[dict[str, float]]:
        """It pauses with notes on its progress, since a split may have a hundred million negatives."""
        positive = yield from self._of_pairs(edges, f"{split} edges")
        if negatives.shared is not None:
            negative = yield from self._of_pairs(negatives.shared, f"{split} negatives")
            return link_metrics.against_shared(names, positive, negative)
        ascending, ranked = np.sort(positive), 0
        totals: Counter[str] = Counter()
        for parts, (rows, targets) in enumerate(negatives.own(self._part_size), 1):
            found = link_metrics.against_own(names, positive[rows], self.scores(edges[rows, 0], targets), ascending)
            totals.update({name: len(rows) * score for name, score in found.items()})
            ranked += len(rows)
            if parts % PARTS_PER_NOTE == 0:
                yield f"{split} negatives, {(rows[-1] + 1) / len(edges):.0%}"
        return {name: total / ranked for name, total in totals.items()}

    def _of_pairs(self, pairs: np.ndarray, note: str) -> Reporting[np.ndarray]:
        scores = []
        for part in slices(len(pairs), self._part_size):
            scores.append(self.scores(pairs[part, 0], pairs[part, 1:]).ravel())
            if len(scores) % PARTS_PER_NOTE == 0:
                yield f"{note}, {part.stop / len(pairs):.0%}"
        return np.concatenate(scores)
