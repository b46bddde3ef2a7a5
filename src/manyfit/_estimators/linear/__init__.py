"""`MultiTaskRegressor` and `MultiTaskClassifier`: a linear model for each task."""
