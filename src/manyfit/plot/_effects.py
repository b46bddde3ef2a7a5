"""Each level's effect with its interval, in order of size."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from manyfit._checks import check_count, preview, suggestion
from manyfit._predictors import predictor_of
from manyfit._table.roles import Key
from manyfit._typing import Floats, Ints, UserTable
from manyfit.plot._canvas import (
    BLUE,
    GREY,
    INK,
    MANY_POINTS,
    ORANGE,
    NothingToDraw,
    axes,
    literal,
    name_of,
    name_points,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED = 24  # as many as fit beside axes of the usual height


def ranked_effects(
    model: object,
    of: Key | None = None,
    *,
    term: str = "intercept",
    coverage: float = 0.9,
    label: object = None,
    extremes: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each task's effect with its interval, ranked, and grey where the interval includes 0.

    The numbers are those of ``model.effects(of, coverage, centered=True)``. Under a log link they
    are shown as percentages. Up to 24 levels get a named line each; more are drawn side by side.

    Parameters
    ----------
    model : ManyfitRegressor or ManyfitClassifier
    of : str, int or tuple, optional
        A factor, as `factors` named it. The default is the task.
    term : str, default="intercept"
        Or a feature whose slope varies by task.
    coverage : float, default=0.9
    label : optional
        The class of a multinomial model; by default the one whose effects are largest.
    extremes : int, optional
        Show only this many of the highest levels and of the lowest, by name.
    ax : matplotlib axes, optional

    Examples
    --------
    >>> from manyfit import ManyfitRegressor, datasets
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = ManyfitRegressor("country", shared="linear", slopes=["year"]).fit(X, y)
    >>> ranked_effects(model, term="year", extremes=5).get_xlabel()
    'Difference in y per unit of year'
    """
    predictor = predictor_of(model)
    if "for_target" in predictor.methods:
        raise NothingToDraw(
            "This model has several targets; give one of them, as in "
            f"model.for_target({predictor.targets[0]!r})."
        )
    if "effects" not in predictor.methods:
        raise NothingToDraw(
            f"A {predictor.estimator} keeps no intervals of its effects; fit a ManyfitRegressor or "
            "a ManyfitClassifier, or try coefficient_map."
        )
    if extremes is not None:
        check_count("extremes", extremes, least=1)
    ranking = Ranking.of(predictor, of, coverage, term, label)
    if extremes is None and len(ranking.names) > MOST_NAMED:
        return ranking.draw_all(ax)
    return ranking.draw_named(extremes or MOST_NAMED, ax)


@dataclass(frozen=True)
class Ranking:
    """How far each task or level departs from what is shared. NaN where it is not known."""

    names: list[str]
    estimate: Floats
    lower: Floats
    upper: Floats
    unit: str

    @classmethod
    def of(
        cls, model: Any, of: Key | None, coverage: float, term: str = "intercept",
        label: object = None, target: str = "y", at: UserTable | None = None,
    ) -> Self:  # fmt: skip
        table = nw.from_native(model.effects(of, coverage, True, at), eager_only=True)
        if term not in (terms := list(dict.fromkeys(table["term"].to_list()))):
            raise NothingToDraw(f"term={term!r} does not vary by level; {suggestion(term, terms)}")
        table = table.filter(nw.col("term") == term)
        ends, unit = table.select("estimate", "lower", "upper").to_numpy(), literal(target)
        classes = [] if model.classes is None else model.classes.tolist()
        if "class" in table.columns:
            ends = ends.reshape(-1, len(classes), 3)
            if label is not None and label not in classes:
                raise ValueError(f"label={label!r} is not a class; give one of {preview(classes)}.")
            k = np.abs(ends[..., 0]).sum(axis=0).argmax() if label is None else classes.index(label)
            table, ends = table[:: len(classes)], ends[:, k]
            unit = f"the log odds of {literal(classes[k])}"
        elif label is not None:
            raise ValueError("This model has one effect for all classes, if any; leave label out.")
        elif classes:
            unit = f"the log odds of {'a higher class' if classes[2:] else literal(classes[1])}"
        if term != "intercept":
            unit += f" per unit of {literal(term)}"
        if model.has_log_link:
            ends, unit = 100 * np.expm1(ends), f"{unit}, in percent"
        estimate, lower, upper = ends.T
        names = list(map(name_of, table["level"].to_list()))
        return cls(names, estimate, lower, upper, f"Difference in {unit}")

    @property
    def ranked(self) -> Ints:
        return np.argsort(self.estimate, kind="stable")[: np.isfinite(self.estimate).sum()]

    def _colors(self, shown: Ints) -> list[str]:
        return [BLUE if self.lower[t] > 0 else ORANGE if self.upper[t] < 0 else GREY for t in shown]

    def draw_named(self, extremes: int, ax: "Axes | None") -> "Axes":
        """The highest and the lowest, a line each."""
        ax, ranked = axes(ax), self.ranked
        shown = np.delete(ranked, slice(extremes, max(len(ranked) - extremes, extremes)))
        places, colors = np.arange(len(shown)), self._colors(shown)
        ax.axvline(0, color=GREY, linewidth=1)
        if len(shown) < len(ranked):
            ax.axhline(extremes - 0.5, color=GREY, linewidth=1, linestyle=":")
        ax.hlines(places, self.lower[shown], self.upper[shown], colors)
        ax.scatter(self.estimate[shown], places, 18, colors)
        ax.set_yticks(places, [literal(self.names[level], 22) for level in shown], fontsize=8)
        ax.set_xlabel(self.unit)
        return ax

    def draw_all(self, ax: "Axes | None") -> "Axes":
        ax, shown = axes(ax), self.ranked
        ranks, estimate = 1 + np.arange(len(shown)), self.estimate[shown]
        ax.axhline(0, color=GREY, linewidth=1)
        ax.vlines(
            ranks, self.lower[shown], self.upper[shown], self._colors(shown), alpha=0.6,
            linewidth=np.clip(150 / len(shown), 0.05, 2), rasterized=len(shown) > MANY_POINTS,
        )  # fmt: skip
        ax.plot(ranks, estimate, color=INK, linewidth=1)
        ax.set(xlabel="Rank", ylabel=self.unit)
        ax.locator_params(axis="x", integer=True)
        name_points(ax, ranks, estimate, [self.names[t] for t in shown], np.array([-1, 0]), 2)
        return ax
