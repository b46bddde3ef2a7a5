"""Low-rank models of a matrix or a tensor of which some cells were observed."""
