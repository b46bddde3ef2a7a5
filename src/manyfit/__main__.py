"""``python -m manyfit``."""

from manyfit._cli import main

if __name__ == "__main__":
    main(prog_name="manyfit")
