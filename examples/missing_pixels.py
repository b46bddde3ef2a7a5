"""Learn a dictionary from some of each image's pixels, and fill in the rest.

    python examples/missing_pixels.py
    python examples/missing_pixels.py --images alphadigits --share 0.3 --shared ../shared

Each image is a task, and each visible pixel a row with a one-hot input.
This script runs the comparison with scikit-learn's dictionary.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from manyfit._app.reproduce.missing_pixels import fill_in


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", choices=["digits", "alphadigits"], default="digits")
    parser.add_argument("--share", type=float, default=0.5, help="of the pixels that are visible")
    parser.add_argument("--atoms", type=int, default=32)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds data/")
    parser.add_argument("--output", type=Path, default=Path("missing_pixels.png"))
    options = parser.parse_args()
    if options.images == "digits":
        images = load_digits().images / 16
    else:
        path = options.shared / "data" / "alphadigits.npz"
        if not path.exists():
            parser.error(f"{path} does not exist; give the folder that holds data/ as --shared.")
        images = np.load(path)["images"]
    result = fill_in(images, options.share, options.atoms)
    result.figure.savefig(options.output)
    print("| Method and images | RMSE on hidden pixels |\n|---|---|")
    for name, error in result.numbers["hidden_rmse"].items():
        print(f"| {name} | {error:.3f} |")
    print(f"\nRadius {result.numbers['radius']:.2f}; the figure is in {options.output}.")


if __name__ == "__main__":
    main()
