"""Lays a few new rows over a store, so that it reads as one that was rebuilt with them. Nothing is written."""
