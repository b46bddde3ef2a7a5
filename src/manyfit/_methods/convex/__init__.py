"""Convex penalties on the tasks' weights, and their solvers, which stop on a duality gap."""
