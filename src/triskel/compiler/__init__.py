"""Passes over a graph, and what can be told from it without running it."""
