"""Scaling, calling solvers, polishing and explaining. Nothing here knows a game."""
