"""Learned vectors of nodes: who has one, who holds it, and how it is updated, saved and opened."""
