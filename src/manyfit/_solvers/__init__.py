"""Solvers. Each takes a `Problem` and returns a `Solution`; none knows how rows are stored."""
