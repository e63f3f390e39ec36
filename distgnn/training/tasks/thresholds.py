"""Precision against recall for two classes, and thresholds that a user could put on the positive class's score."""

from typing import Any

import numpy as np

CURVE_POINTS = 200
TARGETS = (0.5, 0.8, 0.9, 0.95)
# A precision among fewer validation examples is luck.
FEWEST_FLAGGED = 10


class Cuts:
    """What flagging the examples at or above each of their distinct probabilities would find, from the highest down."""

    def __init__(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        values, places = np.unique(probabilities, return_inverse=True)
        self._values = values[::-1]
        self._flagged = np.bincount(places)[::-1].cumsum()
        self._found = np.bincount(places[labels == 1], minlength=len(values))[::-1].cumsum()
        self.positives = int(self._found[-1])
        self._precision, self._recall = self._found / self._flagged, self._found / max(self.positives, 1)

    def curve(self) -> dict[str, list[float]]:
        """The first cut to reach each of some evenly spaced recalls. Its precision holds since the cut before."""
        cuts = np.unique(np.searchsorted(self._recall, np.arange(1, CURVE_POINTS + 1) / CURVE_POINTS))
        return {"recall": self._recall[cuts].round(5).tolist(), "precision": self._precision[cuts].round(5).tolist()}

    def choices(self) -> dict[str, float]:
        """Thresholds by their aim. A precision that no cut reaches has none."""
        cuts = {"best F1": int(np.argmax(self._found / (self._flagged + self.positives)))}
        for target in reversed(TARGETS):
            reaches = (self._precision >= target) & (self._flagged >= FEWEST_FLAGGED)
            if reaches.any():
                cuts[f"precision of {target:.0%}"] = int(np.argmax(self._found * reaches))
        cuts |= {f"recall of {target:.0%}": int(np.searchsorted(self._recall, target)) for target in TARGETS}
        return {aim: self._threshold_of(cut) for aim, cut in cuts.items()}

    def at(self, threshold: float) -> dict[str, Any]:
        """With nothing flagged, there is no precision."""
        cut = np.count_nonzero(self._values >= threshold) - 1
        flagged, found = (int(self._flagged[cut]), int(self._found[cut])) if cut >= 0 else (0, 0)
        return {
            "precision": found / flagged if flagged else None,
            "recall": found / self.positives if self.positives else None,
            "flagged": flagged,
        }

    def _threshold_of(self, cut: int) -> float:
        """A short decimal midway to the next lower probability, so that rounding in `predict` changes nothing."""
        if cut + 1 == len(self._values):
            return 0.0
        above, below = self._values[cut : cut + 2].tolist()
        middle = (above + below) / 2
        for digits in range(1, 18):
            rounded = float(f"{middle:.{digits}g}")
            if abs(rounded - middle) <= (above - below) / 4 and rounded > below:
                return rounded
        return above


def precision_recall(cuts: dict[str, Cuts], tuned: float | None) -> dict[str, Any]:
    """For details.json, from the cuts by split. Only validation chooses. `tuned` is the run's own threshold for F1."""
    curves = {name: some.curve() for name, some in cuts.items() if some.positives > 0}
    choices = cuts["valid"].choices() if "valid" in curves else {}
    if tuned is not None:
        choices["best F1"] = tuned
    thresholds = [
        {"aim": aim, "threshold": threshold, **{name: some.at(threshold) for name, some in cuts.items()}}
        for aim, threshold in choices.items()
    ]
    return {"curves": curves, "thresholds": thresholds}
