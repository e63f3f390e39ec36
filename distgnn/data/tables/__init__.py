"""Readers for users' own node and edge tables. docs/tables.md says what they accept."""

from distgnn.data.tables.id_lists import column_names, read_columns, read_listed_times

__all__ = ["column_names", "read_columns", "read_listed_times"]
