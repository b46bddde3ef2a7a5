"""One grouping with a slope for every feature, learned by marginal likelihood."""
