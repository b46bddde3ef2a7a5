"""Low-rank tensors, of observed cells or of the tasks' weights."""
