"""Tries a run's model in this process, so that one that does not fit is refused before the cluster starts."""

from distgnn._console import say
from distgnn.api.saved import Saved
from distgnn.errors import ConfigError
from distgnn.graph.derived import Arrays
from distgnn.training.workers import Own, TrainerSpec


def first_weights(spec: TrainerSpec, earlier: Saved | None) -> Arrays | None:
    """Return the weights of a warm start. Built-in parts need no trial, which spares the import of torch."""
    has_own_parts = spec.own != Own() or (spec.optim is not None and spec.optim.args)
    if earlier is None and not has_own_parts:
        return None
    from distgnn.training.trial_step import try_model

    fresh = try_model(spec)
    if earlier is None:
        return None
    say(f"weights: from {spec.train.init_from}, at {earlier.moment}")
    problem = misfit(earlier.weights, fresh, str(spec.train.init_from), "this run's model")
    if problem is not None:
        raise ConfigError(
            f"train.init_from: {problem}\nUse that run's model keys, on data with as many features and classes."
        )
    return earlier.weights


def misfit(weights: Arrays, fresh: Arrays, there: str, here: str) -> str | None:
    """Describe the first of `weights` that a model with the state `fresh` cannot take."""
    for name in {**fresh, **weights}:
        if name.endswith(":json") and name in fresh and name in weights:  # such a value has no fixed length
            continue
        saved = list(weights[name].shape) if name in weights else "absent"
        needed = list(fresh[name].shape) if name in fresh else "absent"
        if saved != needed:
            return f"{name} is {saved} in {there}, and {needed} in {here}."
    return None
