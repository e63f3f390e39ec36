"""The one reading of labels, whatever they come from: a class, several labels or a number per node."""

from typing import NamedTuple

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.tables.names import FALSE, TRUE
from distgnn.errors import ConfigError, DataError

MOST_CLASSES = 1_000_000
FEW_CLASSES, MOST_INFERRED_CLASSES = 20, 200  # more whole numbers than these may, or may well, be amounts
MAY_MEAN_NO_LABEL = ("-1", "?", "-", "unknown", "unlabeled", "unlabelled", "undefined", "missing", "tbd")


class Labels(NamedTuple):
    values: np.ndarray  # as `Store.labels`
    names: list[str]  # as `Store.class_names`
    type: str = "int64"  # Arrow's name for what the user gave

    @property
    def kind(self) -> str:
        if self.values.ndim == 2:
            return "several"
        return "number" if self.values.dtype.kind == "f" else "class"

    @property
    def has_two_classes(self) -> bool:
        return self.kind == "class" and len(self.names) == 2

    @property
    def known(self) -> np.ndarray:
        if self.kind == "number":
            return ~np.isnan(self.values)
        return (self.values if self.kind == "class" else self.values.max(axis=1)) >= 0

    def at(self, rows: np.ndarray) -> "Labels":
        return self._replace(values=self.values[rows])

    def placed(self, rows: np.ndarray, count: int) -> "Labels":
        """These labels at `rows`, of `count` nodes."""
        values: np.ndarray
        if self.kind == "several":
            values = np.full((count, len(self.names)), -1, np.int8)
        else:
            values = np.full(count, np.nan if self.kind == "number" else -1)
        values[rows] = self.values
        return self._replace(values=values)

    def ordered(self, names: list[str]) -> "Labels":
        """The same classes, numbered by their places in `names`."""
        places = {name: place for place, name in enumerate(names)}
        return Labels(np.array([*map(places.get, self.names), -1])[self.values], names, self.type)

    def __str__(self) -> str:
        names = ", ".join(name[:40] for name in self.names[:10]) + (", ..." if len(self.names) > 10 else "")
        if self.has_two_classes:
            return f"2 classes ({names}), of which the second is the positive one"
        count = f"{len(self.names):,} classes" if self.kind == "class" else f"any of {len(self.names):,} at once"
        return "numbers, for regression" if self.kind == "number" else f"{count} ({names})"


def labels_of_array(array: np.ndarray, config: DataConfig, where: str, numbered: bool = False) -> Labels:
    """In an array, -1 stands for no class. `numbered` says that whole numbers are integers, whatever their type."""
    values = array.astype(np.float64, copy=False).reshape(len(array), array.shape[1] if array.ndim == 2 else 1)
    try:
        for word in config.listed("unlabelled"):
            values = np.where(values == float(word), np.nan, values)
    except ValueError:
        config.refuse(["unlabelled"], f"{where} holds only numbers")
    if values.shape[1] > 1:
        return several_labels(values, list(map(str, range(values.shape[1]))), config, where)
    return labels_of_numbers(values[:, 0], config, where, True, numbered or array.dtype.kind != "f")


def several_labels(values: np.ndarray, names: list[str], config: DataConfig, where: str) -> Labels:
    """From `[nodes, labels]` of 0 and 1, with NaN or -1 for unknown; or of -1 and 1."""
    if config.label_kind != "several":
        config.refuse(["label_kind"], f"{where} has several labels per node")
    if len(wrong := np.argwhere(~np.isnan(values) & ~np.isin(values, (-1, 0, 1)))):
        row, column = wrong[0]
        raise DataError(f"{where}[{row}] has {values[row, column]:g}, but each of several labels must be 0, 1 or NaN.")
    if not (values == 0).any():
        values = np.maximum(values, 0)
    return Labels(np.nan_to_num(values, nan=-1).astype(np.int8), names, "string")


def labels_of_numbers(
    numbers: np.ndarray, config: DataConfig, where: str, minus_one_is_none: bool = False, numbered: bool = False
) -> Labels:
    """`numbers` has NaN for none."""
    known, kind = ~np.isnan(numbers), config.label_kind
    if len(wrong := np.flatnonzero(np.abs(numbers) > 1e38)):
        raise DataError(f"{where}[{wrong[0]}] is {numbers[wrong[0]]:g}, too large for a label. Use NaN for none.")
    if kind == "several":
        config.refuse(["label_kind"], f"{where} has one number per node")
    if kind == "number" or (kind is None and _are_amounts(numbers[known], where, numbered)):
        return Labels(numbers, ["value"], "double")
    distinct = np.unique(numbers[known])
    # Of two values, or beside -2, it is a class. Nor does one stray 0 make half of -1 and 1 unlabelled.
    has_stray = distinct.tolist() == [-1, 0, 1] and (numbers == 0).sum() == 1 and are_strays(1, (numbers >= 0).sum())
    if minus_one_is_none and len(distinct) > 2 and distinct[0] == -1 and not has_stray:
        known, distinct = known & (numbers != -1), distinct[1:]
    codes, whole = np.full(len(numbers), -1), bool((distinct == np.floor(distinct)).all())
    codes[known] = np.searchsorted(distinct, numbers[known])
    names = [str(int(value)) if whole else repr(value) for value in distinct.tolist()]
    return classes(Labels(codes, names, "int64" if whole else "double"), config, where)


def _are_amounts(numbers: np.ndarray, where: str, numbered: bool) -> bool:
    is_whole = numbers == np.floor(numbers)
    distinct, fractions = np.unique(numbers[is_whole & (numbers != -1)]), numbers[~is_whole]
    if len(fractions):
        if not (2 <= len(distinct) <= FEW_CLASSES and are_strays(len(fractions), len(numbers))):
            return True
        doubt = f"has whole numbers, except for {fractions[0]:g}"
    else:
        # Classes are numbered from 0 or 1 with few gaps, and they recur.
        most = len(numbers) / 2 if numbered else min(MOST_INFERRED_CLASSES, len(numbers) / 3)
        if len(distinct) <= FEW_CLASSES or (distinct[0] in (0, 1) and 0.8 * distinct[-1] <= len(distinct) <= most):
            return False
        doubt = f"has {len(distinct):,} different whole numbers"
    raise DataError(f"{where} {doubt}. Set data.label_kind=number for regression, or data.label_kind=class.")


def are_strays(count: int, total: int) -> bool:
    """Whether `count` of `total` cells are so few that they may be slips, which must not decide the task."""
    return total >= 20 and 0 < count <= max(1, total // 100)


def classes(labels: Labels, config: DataConfig, where: str) -> Labels:
    """Check that these are classes, and of two put the positive one second."""
    names, counts = labels.names, np.bincount(labels.values[labels.known], minlength=len(labels.names))
    if not 2 <= len(names) <= MOST_CLASSES:
        found = f"only the label {names[0]!r}" if len(names) == 1 else f"{len(names):,} different labels"
        raise DataError(f"{where} has {found}, but needs from 2 to {MOST_CLASSES:,} classes. Check data.label.")
    if config.label_kind is None:
        if labels.type == "string" and len(names) > max(8, counts.sum() / 2):
            raise DataError(
                f"{where} has {len(names):,} different values for {counts.sum():,} nodes, as a name would. Set "
                "data.label to the column to predict, or data.label_kind=class."
            )
        doubtful = [name for name in names if name.lower() in MAY_MEAN_NO_LABEL and len(names) > 2]
        if "-2" in names and "-1" in doubtful:
            doubtful.remove("-1")
        if (counts > 1).sum() == 2 and are_strays((counts == 1).sum(), counts.sum()):
            doubtful.append(names[counts.argmin()])
        if doubtful:
            raise DataError(
                f"{where} has {doubtful[0]!r} in {counts[names.index(doubtful[0])]:,} rows. If that means no label, "
                f"set data.unlabelled='{doubtful[0]}'; if it is a class, set data.label_kind=class."
            )
    if len(names) == 2 and _positive(names, counts, config.positive) == 0:
        return labels.ordered(names[::-1])
    return labels


def _positive(names: list[str], counts: np.ndarray, asked: str | None) -> int:
    meanings = [_meaning(name) for name in names]
    if asked is None:
        return meanings.index("yes") if sorted(meanings) == ["no", "yes"] else int(counts[1] <= counts[0])
    if asked in names:
        return names.index(asked)
    if meanings.count(_meaning(asked)) != 1:  # a config reads yes as True
        raise ConfigError(f"data.positive is {asked!r}, but must be one of the classes: {', '.join(names)}.")
    return meanings.index(_meaning(asked))


def _meaning(name: str) -> str:
    name = name.lower().removesuffix(".0")
    if name in ("1", "+1", *TRUE):
        return "yes"
    return "no" if name in ("0", "-1", *FALSE) else name
