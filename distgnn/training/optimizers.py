"""Builds the configured optimizer, steps it at a scheduled rate, and names its state."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from distgnn.errors import ConfigError
from distgnn.training.config import OptimConfig
from distgnn.training.plain_adam import PlainAdam

Optimizer = torch.optim.Optimizer | PlainAdam

# Besides parameters, these own state: the optimizer as a whole, and each of its groups, followed by its number.
WHOLE, GROUP = "_optimizer", "_group."


def build_optimizer(
    config: OptimConfig, own: Callable[..., Any] | None, parameters: list[nn.Parameter], model: nn.Module
) -> Optimizer:
    if own is None and config.kind != "sgd" and not config.args:
        return PlainAdam(parameters, config.lr, config.weight_decay, decoupled=config.kind == "adamw")
    options: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    build: Callable[..., Any]
    if own is not None:
        build, options = own, _own_options(own, config, model)
    elif config.kind == "sgd":
        build, options = torch.optim.SGD, options | {"momentum": config.momentum}
    else:
        build = torch.optim.AdamW if config.kind == "adamw" else torch.optim.Adam
        options["fused"] = not config.args.get("foreach")
    options |= config.args
    try:
        optimizer = build(list(parameters), **options)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"The optimizer {config.kind} cannot be built from the parameters and {sorted(options)}: {error}\n"
            "Check optim.args and optim.weight_decay."
        ) from error
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ConfigError(f"{config.kind} returned a {type(optimizer).__name__}, but must return a torch optimizer.")
    if not set(_held(optimizer)) <= set(parameters):
        raise ConfigError(
            f"The optimizer {config.kind} holds tensors that are not the trained model's parameters. "
            "Build it from the list that it is called with: each trainer has its own copy of the model."
        )
    if set(parameters) - set(model.parameters()) - set(_held(optimizer)):
        raise ConfigError(
            f"The optimizer {config.kind} leaves out the parameters of link.decoder, which would not be trained. "
            "Add those of the list that it is called with that are not the model's."
        )
    return optimizer


def _own_options(own: Callable[..., Any], config: OptimConfig, model: nn.Module) -> dict[str, Any]:
    """An own optimizer keeps its defaults and a partial's keywords, and one that takes no `lr` chooses its own."""
    takes = inspect.signature(own).parameters
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in takes.values())
    options: dict[str, Any] = {"lr": config.lr} if "lr" in takes or takes_any else {}
    if config.weight_decay:
        options["weight_decay"] = config.weight_decay
    if "model" in list(takes)[1:]:
        options["model"] = model
    return {key: value for key, value in options.items() if key not in getattr(own, "keywords", {})}


def step_at(optimizer: Optimizer, lr_factor: float) -> None:
    scaled = [(group, group["lr"]) for group in optimizer.param_groups if lr_factor != 1 and "lr" in group]
    for group, rate in scaled:
        group["lr"] = rate and rate * lr_factor
    optimizer.step()
    for group, rate in scaled:
        group["lr"] = rate


def optimizer_state(optimizer: Optimizer, named: Mapping[str, Tensor], is_own: bool) -> dict[str, Any]:
    """By "owner/key". Some optimizers count steps or adapt rates in their groups, or outside any parameter's state."""
    owners = {name: optimizer.state.get(parameter, {}) for name, parameter in named.items()}
    owners[WHOLE] = {key: value for key, value in optimizer.state.items() if isinstance(key, str)}
    for i, group in enumerate(optimizer.param_groups if is_own else ()):
        owners[f"{GROUP}{i}"] = {key: value for key, value in group.items() if isinstance(value, int | float | Tensor)}
    return {f"{owner}/{key}": value for owner, state in owners.items() for key, value in state.items()}


def load_optimizer_state(optimizer: Optimizer, named: Mapping[str, Tensor], values: Mapping[str, Any]) -> None:
    owners: dict[str, dict[str, Any]] = {}
    for path, value in values.items():
        owner, _, key = path.rpartition("/")
        owners.setdefault(owner, {})[key] = value
    held = {parameter: i for i, parameter in enumerate(_held(optimizer))}
    whole = owners.pop(WHOLE, {})
    groups = [owners.pop(f"{GROUP}{i}", {}) for i in range(len(optimizer.param_groups))]
    if unknown := [name for name in owners if named.get(name) not in held]:
        raise ConfigError(
            f"The checkpoint has optimizer state for {unknown[0]}, which this optimizer lacks. "
            "Resume with the run's own optimizer, or start a new run with train.init_from."
        )
    states = {named[name]: state for name, state in owners.items()}
    if isinstance(optimizer, PlainAdam):
        for parameter, saved in states.items():
            optimizer.state[parameter] = {key: x.to(parameter.device) for key, x in saved.items()}
        return

    loaded = optimizer.state_dict()
    loaded["state"] = whole | {held[parameter]: state for parameter, state in states.items()}
    for group, saved in zip(loaded["param_groups"], groups, strict=True):
        group.update(saved)
    optimizer.load_state_dict(loaded)
    for parameter, saved in states.items():  # torch has cast these to their parameter's dtype
        state = optimizer.state[parameter]
        state |= {key: x.to(state[key].device) for key, x in saved.items() if isinstance(x, Tensor)}


def _held(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
