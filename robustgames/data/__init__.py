"""Checking inputs, and the summary that stands in for the rows."""
