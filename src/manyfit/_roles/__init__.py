"""Tables whose columns have roles, and what a model of one answers. No scikit-learn here."""
