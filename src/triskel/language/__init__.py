"""Placements, ops and tracing: what turns a user's function into a graph."""
