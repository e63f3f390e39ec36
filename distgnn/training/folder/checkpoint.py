"""A run's whole state in format 2: one safetensors file, which names any shards of learned vectors.

    model/NAME                  the model's state_dict, in which the task's head starts with `_head.`
    best/NAME                   the model at the best validation so far
    optimizer/PARAMETER/KEY     the optimizer's state
    optimizer/_group.I/KEY      the numbers in an own optimizer's I-th group
    optimizer/_optimizer/KEY    an own optimizer's state that belongs to no parameter
    weights.I/prob              the I-th change of edge weights: of those at `weights.I/positions`, or else of all
    nodes/ids...                for an own model on tables, the store's arrays of ids, up to 64 MB

A name that ends in `:json` holds a value that is no tensor, as the bytes of its JSON. The metadata has `format`
("distgnn-checkpoint"), `version`, `sha256` (of the state and all tensors) and `state`, which is JSON:

    step, config        the step is also the position in the data, and there is no random state
    data, encoding      the store's fingerprint and encoding
    target              the task: its kind, metric, classes or units, and F1's threshold
    code                digests of the user's own functions, by name
    best                the fields of `Best`, without its model
    due                 whether an epoch's validation is still to come
    weight_steps        where each change of weights starts
    rows                the learned vectors, here and in `best`: see shards.py

Format 1 has no `target` and no ids. migration.py gives such a run the defaults that it began with, and takes its target
from `details.json`, the encoding or the store.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from distgnn.errors import DataError
from distgnn.graph.derived import Arrays
from distgnn.graph.folder import under
from distgnn.sampling.history import Change
from distgnn.training.folder.migration import migrated_config
from distgnn.training.folder.shards import SavedRows

FORMAT, VERSION = "distgnn-checkpoint", 2


class DamagedCheckpoint(DataError):
    pass


@dataclass(frozen=True)
class Best:
    """The model at the best validation so far. `target` describes its task, with what that validation chose."""

    epoch: int
    score: float
    model: Arrays
    target: dict[str, Any] | None = None
    tie_break: float | None = None  # as in `Scored`
    gain: tuple[int, float] | None = None  # an earlier epoch and its score, if this is not better by the tolerance
    rows: SavedRows | None = None

    @property
    def gain_epoch(self) -> int:
        return self.epoch if self.gain is None else self.gain[0]


@dataclass(frozen=True)
class Checkpoint:
    """The state after `step` steps.

    Attributes:
        data: The store's fingerprint.
        due: Whether the step ended an epoch whose validation is still to come.
        encoding: How the store was made from its input.
        target: The task's description. Format 1 has none.
        ids: The store's arrays of ids, where the model may depend on how the nodes are numbered.
        rows: The learned vectors, which are in files of their own.
    """

    step: int
    config: dict[str, Any]
    data: str
    model: Arrays
    optimizer: Arrays
    best: Best | None
    weight_changes: list[Change]
    due: bool = False
    encoding: dict[str, Any] | None = None
    target: dict[str, Any] | None = None
    ids: Arrays = field(default_factory=dict)
    rows: SavedRows | None = None
    code: dict[str, str] = field(default_factory=dict)

    @property
    def shard_files(self) -> set[str]:
        tables = self.rows, None if self.best is None else self.best.rows
        return {name for table in tables if table is not None for name in table.files}

    def to_bytes(self) -> bytes:
        best = self.best
        parts = {"model": self.model, "optimizer": self.optimizer, "best": best.model if best else {}}
        parts["nodes"] = self.ids
        for i, change in enumerate(self.weight_changes):
            parts[f"weights.{i}"] = {"prob": change.prob}
            if change.positions is not None:
                parts[f"weights.{i}"]["positions"] = change.positions
        arrays = {f"{part}/{name}": array for part, named in parts.items() for name, array in named.items()}
        state = json.dumps(
            {
                "step": self.step,
                "config": self.config,
                "data": self.data,
                "best": None if best is None else {key: x for key, x in vars(best).items() if key != "model"},
                "weight_steps": [change.step for change in self.weight_changes],
                "due": self.due,
                "encoding": self.encoding,
                "target": self.target,
                "rows": self.rows,
                "code": self.code,
            },
            default=asdict,
        )
        header = {"format": FORMAT, "version": str(VERSION), "state": state, "sha256": _digest(state, arrays)}
        return safetensors.numpy.save(arrays, header)

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        version, state, arrays = _read_file(path)

        def part(name: str) -> Arrays:
            return under(f"{name}/", arrays)

        changes = [
            Change(step, arrays.get(f"weights.{i}/positions"), arrays[f"weights.{i}/prob"])
            for i, step in enumerate(state["weight_steps"])
        ]
        return cls(
            step=state["step"],
            config=migrated_config(state["config"], version),
            data=state["data"],
            model=part("model"),
            optimizer=part("optimizer"),
            best=None if state["best"] is None else Best(model=part("best"), **_with_rows(state["best"])),
            weight_changes=changes,
            due=state.get("due", False),
            encoding=state.get("encoding"),
            target=state.get("target"),
            ids=part("nodes"),
            rows=_with_rows(state)["rows"],
            code=state.get("code", {}),
        )


def _with_rows(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"rows": SavedRows(**fields["rows"]) if fields.get("rows") else None}


def _read_file(path: Path) -> tuple[int, dict[str, Any], Arrays]:
    """The format's version, the state and the tensors, checked against their checksum."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise DamagedCheckpoint(f"{path} is damaged, or is not a distgnn checkpoint.")
            if header.get("version") not in [str(known) for known in range(1, VERSION + 1)]:
                raise DataError(
                    f"{path} has checkpoint format {header.get('version')}, and this release reads up to "
                    f"{VERSION}. Upgrade distgnn."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise DamagedCheckpoint(f"{path} is cut off or damaged ({error}).") from None
    if header.get("sha256") != _digest(header.get("state", ""), arrays):
        raise DamagedCheckpoint(f"{path} is damaged: its contents do not match their checksum.")
    return int(header["version"]), json.loads(header["state"]), arrays


def _digest(state: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(state.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
