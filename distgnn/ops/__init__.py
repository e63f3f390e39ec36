"""Sparse ops."""
