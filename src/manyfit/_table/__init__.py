"""Frames, arrays and labels in; checked numbers out."""
