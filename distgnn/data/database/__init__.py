"""Reads a folder of related tables as one graph. docs/tables.md says what is inferred."""
