"""Latent subcategories: a class as a union of half-spaces, with an offset for each task."""
