"""Local copies of a run's folder that lies on S3."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distgnn.errors import DistGNNError, RunError
from distgnn.storage import Bucket, StorageError, is_url
from distgnn.storage.local import private_folder
from distgnn.training.folder.run_files import BEST, CONFIG, DETAILS, METRICS, NUMBERED, RESULT, TIMINGS


@contextmanager
def reading(location: str | Path) -> Iterator[Path]:
    """Yield a local path for a run folder, its `checkpoints` or one checkpoint. It takes no lock.

    For a URL that is a temporary copy in the usual layout, and it does not exist if the URL does not.
    """
    if not is_url(location):
        yield Path(location)
        return
    bucket = Bucket(str(location))
    parts = bucket.url.split("/")  # "s3:", "", the bucket's name, and the folders
    name = parts[-1] if len(parts) > 3 else ""
    is_checkpoint = name.endswith(".safetensors")
    if is_checkpoint and len(parts) > 4 and parts[-2] == "checkpoints":
        inside_run = ["checkpoints", name]
    elif name == "checkpoints" and any(NUMBERED.fullmatch(entry) for entry in bucket.entries()):
        inside_run = ["checkpoints"]
    else:
        inside_run = []
    run = Bucket("/".join(parts[: len(parts) - len(inside_run)]))
    with ExitStack() as stack:
        with copying(run):
            copy = stack.enter_context(private_folder()) / "run"
            downloaded = download(run, copy, wanted=name if is_checkpoint and inside_run else BEST)
            if is_checkpoint and not inside_run and not downloaded:  # one that was copied out of its run
                found = Bucket("/".join(parts[:-1])).read(name)
                if found is not None:
                    copy.write_bytes(found[0])
        with naming(run.url, copy):
            yield copy.joinpath(*inside_run)


def download(run: Bucket, copy: Path, wanted: str = BEST) -> dict[str, str]:
    """Copy the small files and the latest, best and `wanted` checkpoints, and return the objects' tags.

    The other checkpoints become empty files, which `checkpoints_in` lists. The metrics come last, so that they reach
    the latest checkpoint even while the run goes on.
    """
    tags: dict[str, str] = {}

    def put(name: str, found: tuple[bytes, str] | None) -> bool:
        if found is not None:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(found[0])
            tags[name] = found[1]
        return found is not None

    for _ in range(5):
        listed = {name: entry for name, entry in (run / "checkpoints").entries().items() if NUMBERED.fullmatch(name)}
        latest = max(listed, key=lambda name: int(name.removeprefix("step-").partition(".")[0]), default=None)
        if latest is None or put(f"checkpoints/{latest}", run.read(f"checkpoints/{latest}")):
            break
    else:
        raise StorageError(f"The latest checkpoint in {run} keeps being pruned before it is read. Try again.")
    for name in listed.keys() - {latest, wanted}:
        put(f"checkpoints/{name}", (b"", listed[name].tag))
    others = [f"checkpoints/{name}" for name in {wanted, BEST} - {latest}]
    for name in (*others, RESULT, DETAILS, CONFIG, TIMINGS, METRICS):
        put(name, run.read(name))
    return tags


@contextmanager
def copying(run: Bucket) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"{run} cannot be copied to a temporary folder: {error}. Make room, or set TMPDIR to another disk."
        ) from None


@contextmanager
def naming(location: str | Path, copy: Path) -> Iterator[None]:
    """Make errors about files in a temporary copy name the place that the user knows."""
    try:
        yield
    except DistGNNError as error:
        error.args = tuple(arg.replace(str(copy), str(location)) if isinstance(arg, str) else arg for arg in error.args)
        raise
