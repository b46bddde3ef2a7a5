"""The families of method, a folder each, and the rows, folds and numerics that they share."""
