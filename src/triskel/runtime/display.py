"""The old home of `triskel.display`."""

from triskel.display import Part, Printable, Table, counted, plain

__all__ = ["Part", "Printable", "Table", "counted", "plain"]
