"""Readers for users' own node and edge tables. docs/tables.md says what they accept."""
