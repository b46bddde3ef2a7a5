"""The two estimators that ask only what the columns are: their parameters and documentation."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from manyfit._estimators.default.base import ManyfitEstimator, per_target
from manyfit._estimators.default.gaps import WithGaps
from manyfit._estimators.default.wide import SeveralTargets
from manyfit._model.likelihoods import CLASS_LOSSES, NUMBER_LOSSES
from manyfit._model.likelihoods.numeric import NumericLikelihood
from manyfit._model.records import storable
from manyfit._table.roles import Key
from manyfit._table.table import is_dask
from manyfit._typing import Array, Floats, RandomState, Splitter, UserTable


@storable("manyfit_regressor")
class ManyfitRegressor(WithGaps, SeveralTargets, RegressorMixin, ManyfitEstimator):
    """Predict a number in a table of many related tasks, with nothing to tune.

    The model is ::

        link(E y) = shared(x) + <v_task, x> + b_task + the sum of b_level over the factors
                    + drift_task(time) + log(exposure)

    Every effect has a normal prior whose variance is learned, and the fit keeps its posterior.
    With ``shared="linear"`` and `slopes` given, nothing is chosen or blended. That is lme4's
    ``y ~ features + (1 + slopes | task) + (1 | factor) + ...``, by REML for the squared and
    lognormal losses and by Laplace's approximation for the others.

    Parameters
    ----------
    task : str, int or list of them, optional
        The column of X that holds the task, by name or position.
    factors : list, default=()
        Further id columns, nested in the task or crossed with it. A tuple in the list is a
        combination, such as ``("block", "variety")``, whose columns stay features too unless one
        alone tells its levels apart. With ``"school/class"`` they are only ids. An empty or unseen
        level has the effect 0.
    time : str, int or list of them, optional
        The column of numbers or dates that orders the rows, or several that spell a date, such as
        year and week. Validation then looks forward.
    exposure : str or int, optional
        A column of positive numbers to which the expected y is proportional. It needs a loss with
        a log link.
    trials : str or int, optional
        The column of the numbers of trials, of which y counts the successes. The loss is then the
        binomial, and `predict` gives the expected count.
    loss : str, default="auto"
        "squared" or "student_t"; with a log link "poisson", "negative_binomial", "zero_inflated",
        "gamma", "lognormal" or "tweedie"; or with a logit link "beta" or "binomial". "auto" tries
        those that y admits on held-out rows. In the plain mixed model it is the squared loss, or
        the negative binomial with an `exposure`, or the binomial with `trials`.
    shared : {"auto", "linear", "trees"}, default="auto"
        The form of the part that all tasks share. "auto" blends what validates well.
    slopes : "auto", list or dict, default="auto"
        The features whose effects vary by task; ``()`` for none. A dict gives them for any id
        columns, as in ``{"subject": ["dose"], "item": ["age"]}``. A tuple is an interaction.
    correlated : bool or list, default=True
        Whether a level's intercept and named slopes may be correlated, or the id columns for which
        they may. False is lme4's ``(1 + x || g)``.
    interactions : list of tuples, default=()
        Features whose products join the shared linear part. ``("a", "b", "c")`` is R's
        ``a * b * c``, and ``("x", "x")`` adds the square of x.
    noise : {"auto", "shared", "task"}, default="auto"
        "task" gives each task its own noise, shrunk to that of the rest. "auto" does so where
        held-out rows show a gain, but never in the plain mixed model.
    categorical : list, default=()
        Columns to take as categories whatever their type. Short text always is one, and a category
        with more than 50 levels becomes a factor.
    text : "auto" or list, default="auto"
        The columns of free text, which are read as words and runs of letters; ``()`` for none.
        "auto" takes those that have many distinct values of three words or more.
    encoder : str, optional
        A pretrained sentence encoder in ONNX form, whose embeddings join the words: a folder, or a
        name on the Hugging Face hub, which `fit` downloads. It needs the extra ``text``.
    weights : {"auto", "repeats", "relative", "precision"}, default="auto"
        What `sample_weight` means: a row stands for that many independent rows, or only the ratios
        matter. "auto" takes them as repeats if they look like counts over discrete features.
        "precision" is one over a row's known variance, and fits the plain mixed model, as a
        meta-analysis does.
    gaps : {"unknown", "zero"}, default="unknown"
        With `time`: what a period means in which a task has no row, from its first row on. Choose
        "zero" for a table of sales that leaves out the days on which nothing was sold.
    typos : {"auto", "keep"}, default="auto"
        "auto" sets aside a far value that nothing in the table explains, with a `TypoWarning`.
        "keep" takes every value as it is.
    unseen : {"warn", "ignore", "error"}, default="warn"
        What to do about a task that `fit` did not see. It gets the mean over tasks.
    cv : int, splitter or iterable of (train, test), default=5
        The folds on which members are validated. A number of folds is drawn inside each task.
    n_jobs : int, optional
        Threads. None uses as many as BLAS may. The result does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the trees and the folds of whole tasks.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    cv_results_ : dict of columns
        A row for each ``member`` tried: whether rows or whole tasks were ``held_out``, its
        ``mean_test_loss`` in the measure that `summary` names, and its ``weight`` in the blend.
    held_out_ : record or None
        The ``rows`` of X that validation held out, and the ``predictions`` of the model and the
        baselines for them. It is not saved.

    Examples
    --------
    >>> from manyfit import ManyfitRegressor, datasets
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = ManyfitRegressor("country", shared="linear", slopes=["year"]).fit(X, y)
    >>> model.variances_["country"].shape
    (2, 2)
    """

    _loss_names = ("auto", *NUMBER_LOSSES)

    def __init__(
        self,
        task: Key | Sequence[Key] | None = None,
        *,
        factors: Sequence[Key] = (),
        time: Key | Sequence[Key] | None = None,
        exposure: Key | None = None,
        trials: Key | None = None,
        loss: str = "auto",
        shared: str = "auto",
        slopes: str | Sequence[Key] | Mapping[Key, Sequence[Key]] = "auto",
        correlated: bool | Sequence[Key] = True,
        interactions: Sequence[Sequence[Key]] = (),
        noise: str = "auto",
        categorical: Sequence[Key] = (),
        text: Key | Sequence[Key] = "auto",
        encoder: str | None = None,
        weights: str = "auto",
        typos: str = "auto",
        gaps: str = "unknown",
        unseen: str = "warn",
        cv: Splitter = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def predict_interval(
        self, X: UserTable, coverage: float = 0.9, known: UserTable = None
    ) -> Floats:
        """An interval that holds a new y with about this probability: (n_rows, 2).

        It is a pair of quantiles of the loss's own distribution, widened by what is unknown of the
        effects. So it is skewed where the loss is, stays in its range, and is wider for a task with
        few rows and far from where the task was observed. Outside the plain mixed model it is also
        corrected by where the held-out rows fell.

        After a 2-D y the shape is (n_rows, n_targets, 2), and `known` is as in `predict`.
        """
        return self._answer("predict_interval", X, ["lower", "upper"], float, coverage, known=known)

    def predict_quantiles(
        self, X: UserTable, quantiles: Sequence[float], known: UserTable = None
    ) -> Floats:
        """Quantiles of a new y, from the distribution behind `predict_interval`: (n_rows, n)."""
        names = [f"{level:g}" for level in np.ravel(quantiles)] if is_dask(X) else None
        return self._answer("predict_quantiles", X, names, float, quantiles, known=known)

    def sample(self, X: UserTable, n: int = 1000, random_state: RandomState = None) -> Floats:
        """Joint draws of new targets for these rows: (n, n_rows).

        Each row keeps the distribution of `predict_quantiles`. Rows that share a task or a level
        move together by what is unknown of its effects. Forecasts move together as their errors did
        in validation: over the lead times of a task, and over the tasks of one time or one level.
        """
        return self._fitted().sample(X, n, random_state)

    def predict_total(self, X: UserTable, by: UserTable = None, coverage: float = 0.9) -> UserTable:
        """The sum of y over each group of rows, with an interval that allows for what they share.

        Parameters
        ----------
        by : str, int or list of them, optional
            The columns of X whose values make the groups. The default is one total of all rows.

        Returns
        -------
        data frame
            The `by` columns, ``prediction``, ``lower`` and ``upper``.
        """
        return self._answering().predict_total(X, by, coverage)

    @per_target
    def noise_(self) -> float | None:
        """The noise's deviation or scale, or with a log link its size relative to the mean.

        It is None for the Poisson loss, whose mean fixes its noise.
        """
        model = self._fitted().model
        assert isinstance(model.likelihood, NumericLikelihood)
        noise = model.likelihood.noise
        return noise if noise is None or model.sizes is None else noise * model.sizes.typical

    @per_target
    def task_noise_(self) -> Floats | None:
        """Each task's own `noise_`, in the order of `tasks_`; None if all tasks share one."""
        model, noise = self._fitted().model, self.noise_
        if noise is None or (model.noise_ratios is None and model.sizes is None):
            return None
        ratios = np.ones(1) if model.noise_ratios is None else model.noise_ratios
        sizes = 1.0 if model.sizes is None else model.sizes.by_task / model.sizes.typical
        return noise * ratios**0.5 * sizes


@storable("manyfit_classifier")
class ManyfitClassifier(SeveralTargets, ClassifierMixin, ManyfitEstimator):
    """Predict a class in a table of many related tasks, with nothing to tune.

    The model, the other parameters and the attributes are those of `ManyfitRegressor`.

    Parameters
    ----------
    loss : {"logistic", "ordinal"}, default="logistic"
        "logistic" is multinomial past two classes. "ordinal" is the cumulative logit, with the
        classes in the order of an ordered categorical, or of their numbers. Words need an order.

    Examples
    --------
    >>> from manyfit import ManyfitClassifier, datasets
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = ManyfitClassifier("country", shared="linear", slopes=()).fit(X, y > 60)
    >>> model.predict_proba(X).shape
    (1704, 2)
    """

    _loss_names = CLASS_LOSSES
    noise_ = None

    def __init__(
        self,
        task: Key | Sequence[Key] | None = None,
        *,
        factors: Sequence[Key] = (),
        time: Key | Sequence[Key] | None = None,
        loss: str = "logistic",
        shared: str = "auto",
        slopes: str | Sequence[Key] | Mapping[Key, Sequence[Key]] = "auto",
        correlated: bool | Sequence[Key] = True,
        interactions: Sequence[Sequence[Key]] = (),
        categorical: Sequence[Key] = (),
        text: Key | Sequence[Key] = "auto",
        encoder: str | None = None,
        weights: str = "auto",
        typos: str = "auto",
        unseen: str = "warn",
        cv: Splitter = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    @property
    def classes_(self) -> Array:
        """The class labels: sorted, or for the ordinal loss in their order."""
        classes = self._answering().classes
        assert classes is not None
        return classes

    def predict_proba(self, X: UserTable, known: UserTable = None) -> Floats:
        """Each class's probability, averaged over what is unknown of the effects.

        After a 2-D y it is each label's probability of ``classes_[1]``; see `predict` for `known`.
        """
        return self._answer("predict_proba", X, self.classes_, known=known)

    def decision_function(self, X: UserTable) -> Floats:
        """The log odds of ``classes_[1]`` or, past two classes, each class's log probability."""
        return self._answer(
            "decision_function", X, self.classes_ if len(self.classes_) > 2 else None
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.loss == "ordinal"  # its test classes have no order
        return tags
