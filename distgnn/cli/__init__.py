"""The `distgnn` command."""

import argparse
import signal
from collections.abc import Sequence

from distgnn._console import say
from distgnn.cli import commands
from distgnn.errors import ConfigError, DistGNNError, WorkerLost

TRY_AGAIN = 75  # EX_TEMPFAIL


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does. A run in progress first writes a checkpoint."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "distgnn",
        description="Train graph neural networks on large graphs.",
        epilog="Try `distgnn train config=demo`. `distgnn COMMAND --help` has examples.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in commands.ALL:
        text = command.__doc__ or ""
        subparser = subparsers.add_parser(
            command.__name__,
            help=text.partition("\n")[0],
            description=text.replace("\n    ", "\n"),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.add_argument("settings", nargs="*", metavar=commands.ARGUMENTS.get(command, "key=value"))
        subparser.add_argument("--traceback", action="store_true", help="show where an error was raised")
        subparser.set_defaults(command=command)
    options, later = parser.parse_known_args(arguments)

    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        options.command(options.settings + later)
    except (DistGNNError, OSError, MemoryError) as error:
        if options.traceback:
            raise
        message = f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        _report(f"error: {message}", error)
        return _exit_status(error)
    except KeyboardInterrupt as interrupt:
        _report("interrupted", interrupt)
        return 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _exit_status(error: Exception) -> int:
    if isinstance(error, ConfigError):
        return 2
    return TRY_AGAIN if isinstance(error, WorkerLost) else 1


def _report(message: str, error: BaseException) -> None:
    say("\n       ".join([*message.splitlines(), *getattr(error, "__notes__", ())]))


def _terminate(*_: object) -> None:
    raise Terminated
