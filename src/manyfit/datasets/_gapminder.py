"""Life expectancy by country."""

from importlib.resources import files
from typing import Any


def load_gapminder(*, return_X_y: bool = False) -> Any:
    """Life expectancy in 142 countries, every five years from 1952 to 2007.

    The data are from the Gapminder Foundation (gapminder.org, CC BY), in the excerpt that Jennifer
    Bryan made for R's gapminder package and Jeff Stafford packaged for Python.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return X, with the columns ``country``, ``year``, ``log_population`` and
        ``log_gdp_per_capita``, and the life expectancy as y.

    Returns
    -------
    polars.DataFrame, or a tuple of one and an array
        The whole table has 1,704 rows, and also ``continent`` and ``life_expectancy``.
    """
    import polars as pl

    table = pl.read_csv((files(__package__) / "gapminder.csv").read_bytes()).select(
        "country",
        "continent",
        "year",
        log_population=pl.col("pop").log(),
        log_gdp_per_capita=pl.col("gdpPercap").log(),
        life_expectancy="lifeExp",
    )
    if return_X_y:
        return table.drop("continent", "life_expectancy"), table["life_expectancy"].to_numpy()
    return table
