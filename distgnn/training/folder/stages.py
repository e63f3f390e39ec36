"""Where a step's time goes."""

from collections.abc import Mapping

STAGES = ("sample", "fetch", "wait", "compute", "sync")
# These run ahead of the trainers, or while they wait. The other stages add up to the step.
BACKGROUND = ("sample", "fetch")

# What may shorten a step whose bottleneck is this stage.
REMEDIES = {
    "sample": "add partitions or their threads, lower sampler.fanouts, or try sampler.kind=labor",
    "fetch": "cache more feature rows, or try sampler.kind=labor",
    "wait": "raise cluster.prefetch",
    "compute": "add trainers, use a GPU, or lower model.hidden",
    "sync": "raise train.batch_size, or use fewer trainers",
}


def bottleneck(seconds_per_step: Mapping[str, float]) -> str | None:
    """The stage that holds a step up most. Background work does that only for as long as a trainer waits for it."""

    def longest(*stages: str) -> str | None:
        stage = max(stages, key=lambda name: seconds_per_step.get(name, 0))
        return stage if seconds_per_step.get(stage, 0) > 0 else None

    stage = longest("compute", "wait", "sync")
    if stage == "wait":
        return longest(*BACKGROUND) or "wait"
    return stage


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}" if seconds >= 0.00995 else f"{1000 * seconds:.1f}"


def describe(seconds_per_step: Mapping[str, float]) -> str:
    """Such as "sample 22, fetch 0.0, wait 0.4, compute 310, sync 2.1 ms; bottleneck: compute"."""
    times = ", ".join(f"{stage} {milliseconds(seconds_per_step.get(stage, 0))}" for stage in STAGES)
    stage = bottleneck(seconds_per_step)
    return f"{times} ms" + (f"; bottleneck: {stage}" if stage else "")
