"""TensorBoard's event files."""

import importlib
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

WRITER_MODULE = "tensorboard.summary.writer.record_writer"


def import_ahead() -> None:
    """TensorBoard's writer imports every cloud client that is installed, so let that overlap the workers' start."""
    threading.Thread(target=importlib.import_module, args=[WRITER_MODULE]).start()


class EventLog:
    """Writes a new event file in `folder`, which tells TensorBoard to forget what older ones say after `step`."""

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(parents=True, exist_ok=True)
        self._writer = RecordWriter(_next_file(folder).open("xb"))
        self._write(file_version="brain.Event:2")
        self._write(step=step + 1, session_log={"status": "START"})
        self.flush()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._write(step=step, summary={"value": [{"tag": tag, "simple_value": x} for tag, x in values.items()]})

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _next_file(folder: Path) -> Path:
    """TensorBoard reads files in the order of their names, so this one sorts last whatever the host's clock says."""
    stamp = int(time.time())
    for path in folder.iterdir():
        if earlier := re.match(r"events\.out\.tfevents\.(\d+)", path.name):
            stamp = max(stamp, int(earlier[1]) + 1)
    return folder / f"events.out.tfevents.{stamp:010}.distgnn"
