"""What the `MultiTask` estimators store: a linear model for each task."""
