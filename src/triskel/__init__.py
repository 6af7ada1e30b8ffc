"""Compute on data that no party may show the others."""
