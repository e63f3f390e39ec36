"""The right to write under a prefix, held by rewriting one object again and again.

Every write of that object is conditional on the one before, so there is one holder at a time. No times are compared
between hosts: a newcomer watches the object, and takes over once it has itself seen no change for a whole term.
"""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from distgnn._console import say
from distgnn.errors import RunError, require
from distgnn.storage.bucket import Bucket
from distgnn.storage.client import StorageError

LEASE = ".lease"
TERM_VARIABLE, TERM_SECONDS, LONGEST_TERM = "DISTGNN_LEASE_SECONDS", 20.0, 3600.0
BEATS_PER_TERM = 10


class Lease:
    def __init__(self, bucket: Bucket) -> None:
        """Take the lease. That takes a beat to fail while its holder lives, and a term if the holder was killed."""
        given = os.environ.get(TERM_VARIABLE) or TERM_SECONDS
        self._term = _as_term(given)
        require(self._term > 0, TERM_VARIABLE, given, f"a number of seconds above 0, up to {LONGEST_TERM:g}")
        self._bucket = bucket
        self._id = secrets.token_hex(16)
        self._beats = 0
        self._turn = threading.Lock()
        self._stopped = threading.Event()
        self._tag = self._wait_for_vacancy()
        if not self._write():
            raise self._in_use(self._read()[0])
        probe = self._record(released=True)
        wrong_tags = None, f'"{"0" * 32}"'
        if any(bucket.swap(LEASE, probe, tag) is not None for tag in wrong_tags):
            raise StorageError(
                f"The server of {bucket} ignores conditional writes (If-Match and If-None-Match), so two runs could "
                "overwrite each other. Upgrade it, or put run.dir on a disk."
            )
        self._thread = threading.Thread(target=self._beat, name="distgnn-lease", daemon=True)
        self._thread.start()

    def confirm(self) -> None:
        """Renew the lease, or raise if it has passed to another. A process cannot tell how long it was frozen."""
        if not self._write():
            raise RunError(
                f"Another run has taken over {self._bucket}, as this one was frozen or cut off for over "
                f"{self._term:g} s. This one stops and writes nothing more. Let the other go on."
            )

    def release(self, tell: bool = True) -> None:
        """Stop beating, and with `tell` spare the next run its wait."""
        self._stopped.set()
        if tell:
            with suppress(StorageError):  # the lease then runs out by itself
                self._thread.join()
                self._write(released=True)

    def _wait_for_vacancy(self) -> str | None:
        holder, tag = self._read()
        if tag is None or holder.get("released"):
            return tag
        term = _as_term(holder.get("seconds")) or self._term
        say(f"{self._bucket} is leased to {_describe(holder)}. Taking over if that is silent for {term:g} s.")
        deadline = time.monotonic() + term
        while time.monotonic() < deadline:
            time.sleep(term / BEATS_PER_TERM / 2)
            holder, latest = self._read()
            if latest is None or holder.get("released"):
                return latest
            if latest != tag:
                raise self._in_use(holder)
        return tag

    def _beat(self) -> None:
        while not self._stopped.wait(self._term / BEATS_PER_TERM):
            with suppress(StorageError):  # an outage is reported by the next write that it hinders
                if not self._write():
                    return

    def _write(self, released: bool = False) -> bool:
        with self._turn:
            while (tag := self._bucket.swap(LEASE, self._record(released), self._tag)) is None:
                holder, tag = self._read()
                if holder.get("id") != self._id:
                    return False
                if tag == self._tag:
                    raise StorageError(f"The server of {self._bucket} refuses a correct If-Match. Try again.")
                self._tag = tag  # an earlier write arrived, and its answer was lost
            self._tag = tag
            return True

    def _record(self, released: bool) -> bytes:
        self._beats += 1  # tags follow contents, so no two records may be equal
        holder = {"id": self._id, "host": socket.gethostname(), "pid": os.getpid()}
        return json.dumps(holder | {"beat": self._beats, "seconds": self._term, "released": released}).encode()

    def _read(self) -> tuple[dict[str, Any], str | None]:
        data, tag = self._bucket.read(LEASE) or (b"{}", None)
        with suppress(ValueError, TypeError):
            return dict(json.loads(data)), tag
        return {}, tag

    def _in_use(self, holder: dict[str, Any]) -> RunError:
        return RunError(
            f"Another process is writing to {self._bucket}: {_describe(holder)}. "
            "Wait for it, or choose another run.dir."
        )


def _as_term(value: Any) -> float:
    """0 unless the value is a usable term."""
    try:
        seconds = float(value)
    except (ValueError, TypeError):
        return 0
    return seconds if 0 < seconds <= LONGEST_TERM else 0


def _describe(holder: dict[str, Any]) -> str:
    return f"process {holder.get('pid', '?')} on {holder.get('host', 'an unknown host')}"
