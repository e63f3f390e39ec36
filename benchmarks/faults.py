"""A campaign of seeded faults against training on Ray.

Each run takes its faults in a seeded order, at seeded moments and on seeded victims, and some strike while the run is
still recovering. Whenever the driver ends, the same command runs again. A run passes if its records and scores are
those of an undisturbed run in one process, and if it leaves no process behind.

Runs on one host take many faults that are quick to recover from. Runs on three hosts take one of each kind, and need
root; see lab.py.
"""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import harness
from benchmarks.fault_trials import LabTrial, PrivateTrial, Trial
from benchmarks.lab import Lab

SAMPLERS = [{}, {"sampler.prob": "prob"}, {"sampler.mask": "mask"}, {"sampler.kind": "labor"}]

# The faults of one run.
ON_ONE_HOST = {"NCCL error": 70, "kill partition": 22, "kill trainer": 5, "freeze": 1, "kill raylet": 1, "kill GCS": 1}
ON_THREE_HOSTS = [
    "NCCL error",
    "kill trainer",
    "kill partition",
    "freeze",
    "kill node",
    "kill raylet",
    "cut link",
    "kill driver",
    "kill in checkpoint",
    "fill disk",
]
OVERLAPPED = "any, and kill trainer during its recovery"


def run_faults(trial: Trial, kinds: list[str], overlap: float) -> list[tuple[str, float]]:
    """Return each fault's seconds until the next step. With chance `overlap`, a trainer is killed meanwhile."""
    outcomes = []
    trial.await_progress()
    for kind in kinds:
        time.sleep(0.2 * trial.random.random())
        recoveries = trial.recoveries
        started = time.monotonic()
        trial.strike(kind)
        trial.await_recovery(recoveries + 1)
        name = kind
        if trial.random.random() < overlap:
            name = OVERLAPPED
            time.sleep(trial.random.random())
            trial.strike("kill trainer")
        trial.await_progress()
        outcomes.append((name, time.monotonic() - started))
        print(f"  {name}: {outcomes[-1][1]:.1f} s", file=sys.stderr)
        trial.restore(kind)
    return outcomes


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--runs", type=int, default=2, help="runs on one host")
    parser.add_argument("--cluster-runs", type=int, default=1, help="runs on three hosts")
    parser.add_argument("--most", type=int, help="the most faults of one kind in a run on one host")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--heartbeat", type=float, default=5, help="cluster.heartbeat_timeout")
    options = parser.parse_args()
    times: dict[tuple[int, str], list[float]] = defaultdict(list)

    def run(trial: Trial, hosts: int, kinds: list[str], overlap: float) -> None:
        for kind, seconds in run_faults(trial, trial.random.sample(kinds, len(kinds)), overlap):
            times[hosts, kind].append(seconds)
        print(f"{trial.finish():,} steps as in the undisturbed run", file=sys.stderr)

    kinds = [kind for kind, count in ON_ONE_HOST.items() for _ in range(count)[: options.most]]
    seeds = range(options.seed, options.seed + options.runs + options.cluster_runs)
    for seed in seeds[: options.runs]:
        with tempfile.TemporaryDirectory() as scratch:
            trial = PrivateTrial(Path(scratch), SAMPLERS[seed % len(SAMPLERS)], options.heartbeat, seed)
            with closing(trial):
                run(trial, hosts=1, kinds=kinds, overlap=0.03)
    for seed in seeds[options.runs :]:
        with Lab(disk_mb=64) as lab:
            for _ in range(3):
                lab.add(1)
            on_hosts = LabTrial(lab, "run", SAMPLERS[seed % len(SAMPLERS)], options.heartbeat, seed)
            run(on_hosts, hosts=3, kinds=ON_THREE_HOSTS, overlap=0.25)

    faults = sum(len(seconds) * (2 if kind == OVERLAPPED else 1) for (_, kind), seconds in times.items())
    rows = [
        [kind, hosts, len(seconds), f"{median(seconds):.1f} s", f"{max(seconds):.1f} s"]
        for (hosts, kind), seconds in sorted(times.items())
    ]
    harness.print_machine()
    print(f"All {len(seeds)} runs, with {faults} faults among them, matched the undisturbed run.\n")
    harness.print_table(["Fault", "Hosts", "Times", "Median until the next step", "Longest"], rows)


if __name__ == "__main__":
    main()
