"""Takes one step with a user's model, loss and optimizer before a run starts, and says what does not fit."""

import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from distgnn._console import say
from distgnn.errors import ConfigError
from distgnn.graph.derived import Arrays
from distgnn.training.replica import Replica, seeded
from distgnn.training.trial import Trial, attempt, check_output, has_real_batch
from distgnn.training.workers import TrainerSpec

BUILDING = "A model is built as Model(in_dim, out_dim, **model.args), and an optimizer from a list of its parameters"
FORWARD = "forward(blocks, x) gets a Block per fanout, input layer first, and x of [blocks[0].num_src, in_dim]"
LAYER = "forward_layer(i, block, x) maps the block's src rows to its dst rows"
LOSS = "A loss gets outputs and labels, or the scores of edges and of their negatives, and returns one per example"

LIBRARIES = [str(Path(__file__).parent.parent), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]


class Failed(ConfigError):
    """The user's code raised an error."""


def try_model(spec: TrainerSpec) -> Arrays:
    """Return the model's initial state. A failure that may be the trial's own fault is only a warning."""
    dtype = torch.float64 if spec.train.precision == "float64" else torch.float32
    initial: Arrays = {}
    try:
        with seeded(spec.data.seed), torch.enable_grad():
            with _blaming(f"The model {spec.model.kind} or its optimizer cannot be built", BUILDING):
                replica = Replica(spec, torch.device("cpu"), dtype)
                initial = replica.state()[0]
            attempt(partial(_try, spec, replica), spec.data, dtype)
    except Failed as failure:
        if spec.train.device == "cuda" and re.search(r"(?i)cuda|gpu|cpu|device|triton", repr(failure.__cause__)):
            doubt = "ran on the CPU"
        elif not has_real_batch(spec.data) and initial:
            doubt = "was made up, since the graph is on other hosts"
        else:
            raise
        say(f"warning: {failure}\nThe run goes on, because this trial step {doubt}.")
    return initial


def _try(spec: TrainerSpec, replica: Replica, trial: Trial) -> None:
    width = spec.data.embeddings
    if replica.reads_learned_only:
        trial = trial._replace(x=trial.x[:, -width:].contiguous())
    name, fanouts = spec.model.kind, spec.data.sampler.fanouts
    blocks, x, seeds, rows = trial
    replica.set_training(True)
    x = x.detach().requires_grad_(width > 0)
    with _blaming(f"The model {name} fails on a batch, with sampler.fanouts={fanouts}", FORWARD), _autocast(spec):
        outputs = replica.forward(list(blocks), x.clone())
    trains_head = replica.head is not None and len(list(replica.head.parameters())) > 0
    if not outputs.requires_grad and not trains_head:
        raise ConfigError(f"The output of {name} has no gradient. Compute it from its parameters, with torch.")
    with _blaming(f"The loss {spec.train.loss or f'of {name}'} fails", LOSS):
        loss = replica.loss(outputs.to(x.dtype)[rows], seeds, torch.tensor, learned=x[rows, -width:] if width else None)
    with _blaming(f"The backward pass of {name} fails", "Keep no tensor with a gradient from one step to the next"):
        replica.backward(*loss)
    assert spec.optim is not None
    with _blaming(f"The optimizer {spec.optim.kind} fails", "Its step() gets dense gradients and no closure"):
        replica.update(1.0)
    replica.state()
    replica.set_training(False)
    with torch.no_grad(), _autocast(spec):
        if hasattr(replica.model, "forward_layer"):
            _try_layers(name, replica, trial)
        else:
            with _blaming(f"The model {name} fails in eval mode", FORWARD):
                replica.forward(list(blocks), trial.x.clone())
        if spec.data.sampler.prob is not None and spec.data.sampler.unbiased:
            _warn_of_unread_weights(name, replica, trial)


def _warn_of_unread_weights(name: str, replica: Replica, trial: Trial) -> None:
    """Scoring takes all neighbours, so only their weights can make it lean the way that sampling by prob does."""
    rising = [replace(block, edge_weights=torch.linspace(0.1, 1, block.num_edges)) for block in trial.blocks]
    falling = [replace(block, edge_weights=torch.linspace(1, 0.1, block.num_edges)) for block in trial.blocks]
    try:
        one, other = (replica.forward(blocks, trial.x.clone()) for blocks in (rising, falling))
    except Exception:  # with forward_layer, a run never calls it in eval mode
        return
    if torch.equal(one, other):
        say(
            f"warning: {name} ignores block.edge_weights, so it trains on neighbours drawn by sampler.prob but is "
            "scored on all of them alike. Aggregate with distgnn.nn.aggregate_neighbors or neighbor_weights."
        )


def _try_layers(name: str, replica: Replica, trial: Trial) -> None:
    x, last = trial.x.clone(), len(trial.blocks) - 1
    for i, block in enumerate(trial.blocks):
        with _blaming(f"forward_layer {i} of {name} fails", LAYER):
            x = replica.model.forward_layer(i, block, x)  # type: ignore[operator]
        widths = list(x.shape[1:]) if i < last and isinstance(x, Tensor) else [replica.task.out_dim]
        formula = f"[block.num_dst, {'width' if i < last else 'out_dim'}]"
        check_output(f"forward_layer {i} of {name}", x, [block.num_dst, *widths], formula)
        x = x.to(trial.x.dtype)
    try:
        whole = replica.forward(list(trial.blocks), trial.x.clone()).to(x.dtype)
    except Exception:  # a run never calls it in eval mode
        return
    if (whole - x).abs().max() > 0.05 * whole.abs().max():
        say(f"warning: in eval mode, forward_layer of {name} gives other outputs than forward. Scores come from it.")


def _autocast(spec: TrainerSpec) -> AbstractContextManager[object]:
    return torch.autocast("cpu", torch.bfloat16, enabled=spec.train.precision == "bfloat16")


@contextmanager
def _blaming(what: str, rule: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(Path(frame.filename))]
        where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise Failed(f"{what}{where}: {type(error).__name__}: {error}\n{rule}.") from error


def _is_users(file: Path) -> bool:
    """Packages may also be installed outside this environment, as by `pip install --user`."""
    return not any(map(file.is_relative_to, LIBRARIES)) and {"site-packages", "dist-packages"}.isdisjoint(file.parts)
