"""Dictionary learning: every task is a code over shared atoms."""
