"""Ray's job server, with a deadline on every request and its failures in plain words."""

import copy
import io
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus

from distgnn._console import say
from distgnn.cluster.ray_internals import job_client
from distgnn.errors import ConfigError, RunError

CONNECT_SECONDS, ANSWER_SECONDS = 10.0, 60.0
MOST_UPLOAD_BYTES = 100 << 20  # fixed in Ray's dashboard

# A running job outlasts a broken tunnel or a restarted dashboard, and so does this process, for this long.
OUTAGE_SECONDS = 120.0

# The log is fetched whole, so a long one is fetched less often.
POLL_SECONDS, LOG_CHARACTERS_PER_SECOND = 0.3, 200_000


class Unanswered(RunError):
    """The job server cannot be reached, or has failed a request."""


def _adjust_request(options: dict[str, Any]) -> None:
    options.setdefault("timeout", (CONNECT_SECONDS, ANSWER_SECONDS))
    data = options.get("data")
    if data is None:
        return
    if len(data) > MOST_UPLOAD_BYTES:
        raise ConfigError(
            f"The job's upload is {len(data) >> 20:,} MiB, and Ray takes at most {MOST_UPLOAD_BYTES >> 20} MiB.\n"
            "List data and other large files in .rayignore, and give the job their path on the cluster or on S3."
        )
    # Bytes would have to be sent whole within the connect timeout. A file gets that long for each block.
    options["data"] = io.BytesIO(data)


class Jobs:
    def __init__(self, address: str) -> None:
        self._address = os.environ["RAY_API_SERVER_ADDRESS"] = address  # Ray lets the variables win over an argument
        with self._asking():
            self._client = job_client(address, _adjust_request)

    def submit(self, command: str, runtime_env: dict[str, Any]) -> str:
        with self._asking():
            try:
                job = self._client.submit_job(entrypoint=command, runtime_env=copy.deepcopy(runtime_env))
            except ConfigError:
                raise
            except (TypeError, ValueError) as error:
                raise ConfigError(f"Ray refuses the runtime environment: {error}") from None
        say(f"job: {job} at {self._address}")
        return job

    def follow(self, job: str, should_stop: Callable[[], bool]) -> tuple[int, bool]:
        """Print the log until the job ends. Return its exit code as a shell would, and whether it was stopped."""
        shown, stopping, answered = 0, False, time.monotonic()
        while True:
            try:
                with self._asking():
                    if should_stop() and not stopping:
                        say("stopping the job; interrupt again to leave without waiting")
                        self._client.stop_job(job)
                        stopping = True
                    info = self._client.get_job_info(job)  # first, so that the last log fetched is whole
                answered, log = time.monotonic(), ""
                with suppress(Unanswered), self._asking():  # the log is lost with the driver's node
                    log = self._client.get_job_logs(job)
                print(log[shown:], end="", flush=True)
                shown = max(shown, len(log))
                if info.status.is_terminal():
                    return _exit_code(info), info.status == JobStatus.STOPPED
            except Unanswered as error:
                if time.monotonic() - answered > OUTAGE_SECONDS:
                    raise RunError(f"{error}\nThe job may still be running: see `ray job status {job}`.") from None
            time.sleep(POLL_SECONDS + min(shown / LOG_CHARACTERS_PER_SECOND, 10))

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise RunError(
                f"The token for Ray at {self._address} is missing or wrong ({str(error).splitlines()[0]}).\n"
                "Put the cluster's token in RAY_AUTH_TOKEN, in the file RAY_AUTH_TOKEN_PATH, or in ~/.ray/auth_token.\n"
                "For a cluster without tokens, set RAY_AUTH_MODE=disabled."
            ) from None
        except OSError as error:
            raise Unanswered(
                f"Ray's job server at {self._address} cannot be reached ({error}).\n"
                "Give the head's dashboard as --address http://HOST:8265, and check that its port is open or forwarded."
            ) from None
        except (RuntimeError, KeyError) as error:
            raise Unanswered(f"{self._address} does not answer as Ray's job server should: {error}") from None


def _exit_code(info: Any) -> int:
    if (code := info.driver_exit_code) is not None:
        return code if code >= 0 else 128 - code
    if info.status == JobStatus.STOPPED:
        return 128 + signal.SIGTERM
    if info.status == JobStatus.SUCCEEDED:
        return 0
    say(f"error: {info.message}")
    return 128 + signal.SIGKILL if info.error_type == "JOB_SUPERVISOR_ACTOR_DIED" else 1
