"""Fitting what drifts with time: state-space models for tasks, factors and all rows together."""
