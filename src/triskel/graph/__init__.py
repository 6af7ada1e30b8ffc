"""A program as data: one node type, one op table, and the file format."""
