"""Choosing by validation: folds, paths of strengths, and blends."""
