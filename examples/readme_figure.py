"""Draw the README's picture: one model forecasts life expectancy in 142 countries.

    python examples/readme_figure.py docs/figures/readme.png

The model sees the years to 1992, and only the country, its continent and the year.
The data are the Gapminder Foundation's (gapminder.org, CC BY).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

from manyfit import ManyfitRegressor, datasets

LAST_SEEN = 1992
SHOWN = ["Japan", "Brazil", "India", "Kenya"]
BLUE, GREY, INK = "#2166ac", "#9aa2ad", "#1f2630"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", default="readme.png")
    output = parser.parse_args().output

    table, columns = datasets.load_gapminder(), ["country", "continent", "year"]
    past, future = (
        table.filter(pl.col("year") <= LAST_SEEN),
        table.filter(pl.col("year") > LAST_SEEN),
    )
    model = ManyfitRegressor("country", factors=["continent"], time="year")
    model.fit(past[columns], past["life_expectancy"])
    lower, upper = model.predict_interval(future[columns]).T
    future = future.with_columns(forecast=model.predict(future[columns]), lower=lower, upper=upper)

    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "font.size": 10})
    figure, axes = plt.subplots(
        1, 5, figsize=(11, 3.4), width_ratios=[1] * 4 + [1.5], layout="constrained"
    )
    for ax, country in zip(axes, SHOWN, strict=False):
        seen, later = (part.filter(country=country) for part in (past, future))
        ax.plot("year", "life_expectancy", "o", color=GREY, ms=4, data=seen, label="Learned from")
        ax.fill_between(
            "year", "lower", "upper", color=BLUE, alpha=0.2, lw=0, data=later, label="90% interval"
        )
        ax.plot("year", "forecast", color=BLUE, data=later, label="Forecast")
        ax.plot("year", "life_expectancy", "o", color=INK, ms=4, data=later, label="What happened")
        ax.set(title=country, ylim=(35, 90), xticks=[1960, 1980, 2000])
        ax.tick_params(labelleft=ax is axes[0])
    axes[0].set_ylabel("Life expectancy, in years")
    axes[0].legend(frameon=False, loc="lower left", fontsize=9)

    truth = future["life_expectancy"].to_numpy()
    held = np.mean((lower <= truth) & (truth <= upper))
    axes[-1].axline((60, 60), slope=1, color=GREY, lw=1)
    axes[-1].plot(future["forecast"], truth, ".", color=BLUE, alpha=0.5, ms=4)
    axes[-1].set(
        title=f"All {len(model.tasks_)} countries", xlabel="Forecast", ylabel="What happened"
    )
    axes[-1].text(
        0.04,
        0.97,
        f"{held:.0%} lie inside their\n90% interval",
        va="top",
        fontsize=9,
        transform=axes[-1].transAxes,
    )
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main()
