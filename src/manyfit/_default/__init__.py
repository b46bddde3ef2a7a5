"""The default fit: members of several kinds, validated on common folds, and their blend."""
