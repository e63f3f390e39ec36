"""Gets a user's model, loss and optimizer ready for the way to the trainers."""

import sys

from distgnn._names import name_of
from distgnn.errors import ConfigError
from distgnn.training.workers import Own


def make_sendable(own: Own) -> None:
    """Ray sends a script's classes by value, and what they use from modules by name."""
    if own == Own():
        return
    from ray import cloudpickle

    if "torch_geometric" in sys.modules:
        # PyG generates such a module for each of a user's layers, and no other process can import it.
        for name, module in list(sys.modules.items()):
            if name.endswith(("_propagate", "_edge_updater")) and hasattr(module, "CollectArgs"):
                cloudpickle.register_pickle_by_value(module)
    for part, code in vars(own).items():
        try:
            cloudpickle.dumps(code)
        except Exception as error:
            raise ConfigError(
                f"The {part} {name_of(code)} cannot be sent to the trainers: {error}\n"
                "Define it in a module of its own, or set cluster.mode=local."
            ) from error
