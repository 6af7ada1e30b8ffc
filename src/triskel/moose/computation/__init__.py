"""Moose's types, and traces as bytes."""
