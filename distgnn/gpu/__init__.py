"""How batches and feature rows reach a GPU, and sampling on it."""
