"""Boosted trees for the shared part, grown by LightGBM and kept as arrays."""
