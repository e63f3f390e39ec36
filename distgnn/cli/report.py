"""The `report` command."""

from pathlib import Path

from distgnn.errors import ConfigError


def report(settings: list[str]) -> None:
    """Write one HTML page that ranks runs, with what the graph added, thresholds, curves and stage times.

    distgnn report run=runs/a
    distgnn report run=runs/a,runs/b out=comparison.html
    distgnn report runs/*

    The page needs no network. out= defaults to report.html.
    """
    from distgnn.api.report import write_report

    runs, out = [], "report.html"
    for setting in settings:
        key, equals, value = setting.partition("=")
        if equals and key == "out":
            out = value
        elif equals and key in ("run", "runs"):
            runs += _listed_runs(value)
        elif equals and "/" not in key and not Path(setting).exists():
            raise ConfigError(f"{key} is not a setting of report, which takes run= and out=.")
        else:
            runs.append(setting)
    if not runs:
        raise ConfigError("Say which runs to report on, with run=FOLDER or run=FOLDER,FOLDER.")
    print(write_report(runs, out))


def _listed_runs(value: str) -> list[str]:
    if value and Path(value).is_dir():  # its name may have a comma
        return [value]
    return [name.strip() for name in value.split(",") if name.strip()]
