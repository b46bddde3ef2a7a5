"""Rows sorted by task, the compiled loops over them, and the threads that run those."""
