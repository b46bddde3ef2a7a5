"""Mixed models with any likelihood and any groupings, nested or crossed."""
