"""Search over settings with Ray Tune, and compare all runs in one report. Needs ray[tune].

python trainers/tune_search.py data.tables=f1 data.target=driver_dnf --try optim.lr 0.001 0.01 --try seed 0 1
"""

import argparse
import os
import time
from pathlib import Path
from typing import Any

from ray import tune

from distgnn import DistGNNError, open_ray, prepare, train, write_report

DEMO = ["config=demo", "train.epochs=5"]
SPACE = [["optim.lr", "0.0001", "0.01"], ["model.hidden", "16", "64"]]


def trial(choice: dict[str, str], config: str | None, settings: list[str], folder: Path, here: Path, home: Path) -> Any:
    """One run in the trial's own process. Those with the same data keys map the same store."""
    os.chdir(here)  # Tune has moved this process, and the private Ray has given it another home
    os.environ["HOME"] = str(home)
    place = ["cluster.mode=local", f"run.dir={folder / tune.get_context().get_trial_id().rpartition('_')[2]}"]
    result = train(config, [*settings, *place, *(f"{key}={value}" for key, value in choice.items())])
    score = result.valid[result.metric or ""]
    return {
        "goodness": -score if result.lower_is_better else score,
        "scores": f"valid {dict(result.valid)}, test {dict(result.test)}",
        "run": str(result.run_dir),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*", default=DEMO, help="for all runs, as for distgnn train")
    parser.add_argument("--try", dest="space", nargs="+", action="append", metavar=("KEY", "VALUE"))
    arguments = parser.parse_args()
    space = {key: values for key, *values in arguments.space or SPACE}
    if not all(space.values()):
        parser.error("--try takes a key and its values, as in --try optim.lr 0.001 0.01")
    if "eval.metric" in space or len(space) < len(arguments.space or SPACE):
        parser.error("--try takes each key once, and not eval.metric, by which the runs are compared.")
    settings = [each for each in arguments.settings if not each.startswith("config=")]
    config = next((each.removeprefix("config=") for each in arguments.settings if each not in settings), None)
    # The data is read once, and a wrong key ends the search before it starts.
    try:
        data = prepare(config, [*settings, *(f"{key}={values[0]}" for key, values in space.items())])
    except DistGNNError as error:
        parser.error(str(error))
    if len(data.splits["valid"]) == 0:
        parser.error("the data has no validation split to choose by. Set data.valid_share.")

    folder = Path("runs", time.strftime("search-%Y%m%d-%H%M%S")).absolute()
    shared = {"config": config, "settings": settings, "folder": folder, "here": Path.cwd(), "home": Path.home()}
    # Left to itself, Tune would start a Ray that listens on the outward address and contacts outside hosts.
    with open_ray():
        trials = tune.Tuner(
            tune.with_parameters(trial, **shared),
            param_space={key: tune.grid_search(values) for key, values in space.items()},
            tune_config=tune.TuneConfig(metric="goodness", mode="max", reuse_actors=True),
            run_config=tune.RunConfig(name="tune", storage_path=str(folder), verbose=0),
        ).fit()
    results = [trials[number] for number in range(len(trials))]
    runs = [each.metrics["run"] for each in results if each.error is None and each.metrics]
    if not runs:
        raise SystemExit("Every run failed, as shown above.")
    best = trials.get_best_result()
    assert best.metrics is not None
    print(f"best by validation, of {len(runs)} runs that finished and {trials.num_errors} that failed: {best.config}")
    print(f"{best.metrics['run']}: {best.metrics['scores']}")
    print(write_report(runs, folder / "report.html"))


if __name__ == "__main__":
    main()
