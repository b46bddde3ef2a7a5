"""Estimators: frames and labels in, arrays down. The mathematics is in the layers below."""
