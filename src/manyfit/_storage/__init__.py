"""Model files: records as JSON and arrays, in a zip that is written atomically."""
