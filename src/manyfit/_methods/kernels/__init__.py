"""Kernels, as maps from encoded features to those that the linear methods see."""
