"""Convex penalties on V, the tasks' deviations from the shared weights: one file each."""
