"""Learning-rate schedules. Each is a function of the step, so it needs no state in a checkpoint."""

import math

SCHEDULES = ("constant", "cosine", "linear")


def lr_factor(kind: str, step: int, total_steps: int, warmup_steps: int) -> float:
    """What `optim.lr` is multiplied by at `step`, which counts from 1.

    It rises evenly to 1 at the warm-up's last step. A decay starts from 1 after that, and would reach 0 one step after
    the last, so that every step learns.
    """
    if step <= warmup_steps:
        return step / warmup_steps
    if kind == "constant":
        return 1.0
    done = min((step - 1 - warmup_steps) / max(total_steps - warmup_steps, 1), 1.0)
    return (1 + math.cos(math.pi * done)) / 2 if kind == "cosine" else 1 - done
