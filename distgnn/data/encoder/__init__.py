"""Turns a table's columns into features: fitted on training rows, saved with the run, applied alike to later rows."""
