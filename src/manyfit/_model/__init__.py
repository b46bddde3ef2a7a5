"""A fitted model: a likelihood, its terms, and the model file. It imports only NumPy."""
