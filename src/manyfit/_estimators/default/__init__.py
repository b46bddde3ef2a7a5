"""`ManyfitRegressor` and `ManyfitClassifier`: from a table to a study, and back to answers."""
