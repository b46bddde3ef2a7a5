"""Low-rank models of a matrix of which some cells were observed."""
