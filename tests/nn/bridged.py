"""For the tests of both bridges."""


def uses_our_ops(out):
    """Whether any step of the backward pass from `out` is distgnn's."""
    nodes, seen = [out.grad_fn], set()
    while nodes:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if "distgnn" in node.name() or getattr(node, "_forward_cls", type).__module__.startswith("distgnn"):
            return True
        nodes += [parent for parent, _ in node.next_functions]
    return False
