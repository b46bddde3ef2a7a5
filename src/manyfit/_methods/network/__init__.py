"""Shared layers with a head for each task. Only `descent` imports JAX."""
