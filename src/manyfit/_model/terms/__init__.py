"""The summands of a link, one file each."""
