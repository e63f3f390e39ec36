"""The S3 client, its time limits, and its failures in plain words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from distgnn.errors import RunError

# An attempt ends after this much silence. A request gets three attempts, or AWS_MAX_ATTEMPTS.
CONNECT_SECONDS, SILENT_SECONDS = 5.0, 20.0

CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE)"


class StorageError(RunError):
    """The storage cannot be reached, or refuses a request."""


class Missing(StorageError):
    """The bucket exists, and the object does not."""


class Changed(StorageError):
    """A conditional write found another object than it expected."""


class Conflict(StorageError):
    """A conditional write met another that was under way. Whether its condition holds is not known yet."""


@contextmanager
def request(verb: str, url: str, shared: bool = True) -> Iterator[Any]:
    """Yield a client, and turn its failures into "Cannot `verb` `url`: cause. Remedy.".

    Only a client that is not `shared` may be given event handlers.
    """
    try:
        from botocore import exceptions
        from urllib3.exceptions import HTTPError
    except ImportError:
        raise StorageError(f"{url} needs boto3, which is not installed. Run: pip install 'distgnn[s3]'") from None

    failed = f"Cannot {verb} {url}"
    try:
        variables = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        client = _shared_client(os.getpid(), variables) if shared else _new_client()
    except (exceptions.BotoCoreError, ValueError) as error:
        raise StorageError(f"{failed}: {error}. Check the AWS_* variables, such as AWS_ENDPOINT_URL.") from None
    try:
        yield client
    except exceptions.ClientError as error:
        raise _refusal(failed, client.meta.endpoint_url, error.response) from None
    except exceptions.NoCredentialsError:
        raise StorageError(f"{failed}: no credentials were found. Set {CREDENTIALS}.") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, HTTPError) as error:
        raise StorageError(
            f"{failed}: {client.meta.endpoint_url} cannot be reached or stopped answering ({error}).\n"
            "Check AWS_ENDPOINT_URL and the network, and try again."
        ) from None
    except exceptions.BotoCoreError as error:
        raise StorageError(f"{failed}: {error}\nCheck the URL and the AWS_* variables, and try again.") from None


@lru_cache(maxsize=1)
def _shared_client(pid: int, variables: tuple[tuple[str, str], ...]) -> Any:
    """The arguments key the cache: a forked process must not share connections, and boto3 reads the variables once."""
    return _new_client()


def _new_client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=SILENT_SECONDS,
        retries={"mode": "standard"},
        # Many servers other than Amazon's refuse its newer checksums. Stores and checkpoints carry their own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)


def _refusal(failed: str, endpoint: str, response: dict[str, Any]) -> StorageError:
    error = response.get("Error", {})
    code = error.get("Code")
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    answer = f"{code}: {error.get('Message')}"
    if code == "NoSuchBucket":
        return StorageError(f"{failed}: {endpoint} has no such bucket. Create it, or check AWS_ENDPOINT_URL.")
    if status == 404:
        return Missing(f"{failed}: it does not exist. Check the URL.")
    if code == "ConditionalRequestConflict":
        return Conflict(f"{failed}: other writes keep getting in its way. Try again.")
    if status == 412:
        return Changed(f"{failed}: another process is changing it. Wait for that, and try again.")
    if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
        return StorageError(
            f"{failed}: {endpoint} refused the credentials ({answer}).\n"
            f"Check {CREDENTIALS}, and that they may list, read, write and delete there."
        )
    return StorageError(f"{failed}: {endpoint} answered {answer}.\nCheck the server and its free space, and try again.")
