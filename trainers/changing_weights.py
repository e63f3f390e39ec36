"""Change sampling weights during a run: each epoch leans further to sources of low degree. Settings may follow."""

import sys

import numpy as np

from distgnn import Run

EPOCHS = 5


def main(settings: list[str]) -> None:
    with Run("demo", [f"train.epochs={EPOCHS}", *settings]) as run:
        graph = run.graph
        degrees = np.diff(graph.indptr)
        # For each position in graph.indices. An undirected edge has one weight, so both of its ends count alike.
        degree_products = (degrees[graph.indices] + 1.0) * (np.repeat(degrees, degrees) + 1.0)
        # A resumed run has its earlier changes, and goes on with the next.
        for epoch in range(run.step // run.steps_per_epoch + 1, EPOCHS):
            run.train(until=epoch * run.steps_per_epoch)
            run.set_weights(degree_products ** -(epoch / EPOCHS), edges=graph.edge_ids)
            print(f"from step {run.step + 1}: weight = degree ** -{epoch / EPOCHS}")
        print(f"test accuracy on generated data: {run.finish().test['accuracy']:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
