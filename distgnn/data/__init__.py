"""Readers that turn input files into a store."""
