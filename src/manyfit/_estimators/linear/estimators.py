"""The two main estimators: their parameters and their documentation."""

from typing import Any

from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from manyfit._checks import check_share
from manyfit._estimators.base import TaskClassifier, TaskRegressor
from manyfit._estimators.linear.base import LinearEstimator
from manyfit._model.records import storable
from manyfit._table.table import is_dask
from manyfit._typing import Array, RandomState, Splitter, UserTable


@storable("regressor")
class MultiTaskRegressor(TaskRegressor, LinearEstimator):
    """A linear model for each task, all fitted together.

    Task t predicts ``f_t(x) = <w0 + v_t, x> + b0 + b_t``, and `fit` minimises ::

        sum_ti a_ti loss(y_ti, f_t(x_ti)) + sharing(V)
            + shared_alpha / 2 * |w0|^2 + intercept_alpha / (2 T) * sum_t b_t^2

    over T tasks with n_t rows each and N in all. V has the rows v_t.

    Parameters
    ----------
    task : str, int or list of them, optional
        The column of X that holds the task, by name or position. None means one task, or one for
        each column of a 2-D y.
    sharing : "auto", an object from `manyfit.sharing`, or a list of them
        What the tasks share. Of a list, the one with the least held-out loss is kept. "auto" picks
        kinds that suit the problem's shape and averages those that validate well.
    loss : {"squared", "huber", "absolute", "poisson"}, default="squared"
        ``(y - f)^2 / 2``; the same up to `huber_delta` and linear beyond; ``|y - f|``; or, for
        counts, half the deviance, ``m - y + y log(y / m)``, where ``m = exposure * exp(f)`` is what
        `predict` returns.
    exposure : str or int, optional
        For the Poisson loss, the column of X to which the expected count is proportional, such as
        years at risk. It is not a feature, and X needs it to predict too.
    huber_delta : float, default=1.0
        Where the Huber loss turns linear, in the units of y.
    task_weight : {"size", "equal"}, default="size"
        "size" weighs all rows alike, ``a_ti = 1 / N``; "equal" all tasks, ``a_ti = 1 / (T n_t)``.
    weights : {"auto", "repeats", "relative"}, default="auto"
        What `sample_weight` means to whatever is tuned or estimated. "repeats": a row stands for
        that many independent rows. "relative": only ratios matter. "auto": "relative", unless the
        weights look like counts over discrete features. Except under "repeats", equal rows are one
        observation, unless the data are so discrete that rows are equal by chance.
    fit_shared : bool, default=True
        Whether there is a w0.
    shared_alpha : float, optional
        The ridge on w0; chosen from the data if None.
    fit_intercept : bool, default=True
        Whether there are b0 and the b_t.
    intercept_alpha : float, optional
        The ridge on the b_t; chosen from the data if None. 0 leaves them free.
    standardize : bool, default=True
        Penalise the weights of features that are divided by their standard deviation and, if there
        are intercepts, centred. Results are in the units of X either way. y is never scaled.
        Under ``sharing="auto"``, among more than 100 features, one that is 0 in over three rows in
        four is scaled by the size of its other values, so that rare features stay quiet.
    kernel : str, callable or `manyfit.Kernel`, optional
        "rbf", "laplacian", "poly", "tanimoto" or "linear". The x above is then the kernel's
        features: exact up to 1,000 distinct rows, Nyström's approximation beyond. `coef_` and
        `components_` refer to those features, and `standardize` to the kernel's inputs.
    typos : {"auto", "keep"}, default="auto"
        "auto" names a far value that nothing in the table explains in a `TypoWarning`, and sets it
        aside unless every strength is given. "keep" takes every value as it is.
    unseen : {"warn", "ignore", "error"}, default="warn"
        What to do about a task that `fit` did not see. It is predicted by the shared model, or by
        the mean task where there is none.
    missing : {"error", "impute"}, default="error"
        "impute" gives an empty numeric cell its column's mean, and an empty category no level.
    tol : float, default=1e-4
        For a convex problem, the largest duality gap, relative to the objective, at which to stop.
    max_iter : int, default=10000
        The solver warns if it stops here.
    cv : int, splitter or iterable of (train, test), default=5
        The folds on which values are chosen. A number of folds is drawn inside each task.
    n_jobs : int, optional
        Threads. None uses as many as BLAS may. The result does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, a kernel's landmarks and any random start.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    gap_ : float
        The duality gap reached, relative to the objective; NaN if the problem is not convex.
    objective_ : float
        The objective reached, in standardised units; NaN for a blend.
    n_iter_ : int
        The iterations of the fit on all rows.
    cv_results_ : dict of columns
        A row for each setting tried: ``sharing``, ``params``, ``shared_alpha``,
        ``intercept_alpha``, ``mean_test_loss``, its standard error ``sem_test_loss``, and the
        ``weight`` that the setting has in the model.

    Examples
    --------
    >>> from manyfit import MultiTaskRegressor, datasets
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = MultiTaskRegressor(task="country").fit(X, y)
    >>> model.coef_.shape
    (142, 3)
    """

    _loss_names = ("squared", "huber", "absolute", "poisson")

    def __init__(
        self,
        task: Any = None,
        sharing: Any = "auto",
        *,
        loss: str = "squared",
        exposure: str | int | None = None,
        huber_delta: float = 1.0,
        task_weight: str = "size",
        weights: str = "auto",
        fit_shared: bool = True,
        shared_alpha: float | None = None,
        fit_intercept: bool = True,
        intercept_alpha: float | None = None,
        standardize: bool = True,
        kernel: Any = None,
        typos: str = "auto",
        unseen: str = "warn",
        missing: str = "error",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        cv: Splitter = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def predict_interval(self, X: UserTable, coverage: float = 0.9) -> Array:
        """An interval around each prediction that holds a new y with about this probability.

        It is wider for a task with few rows, wider still for an unseen one, and wider for a row far
        from the others. Its scale is a quantile of the held-out residuals or, if `fit` used no
        folds, of its own residuals enlarged for the parameters that it spent. That assumes that new
        rows and tasks resemble those of `fit`. Each column of a wide y has its own noise; the tasks
        of a task column share one, so their coverage is an average over rows. Under the Poisson
        loss the ends are whole numbers, from a Poisson distribution whose mean is as uncertain as
        those errors show.

        Returns
        -------
        array of shape (n_rows, 2), or (n_rows, n_tasks, 2) after a wide y
            The lower and upper ends.
        """
        check_share("coverage", coverage)
        if is_dask(X):
            return self._lazily("predict_interval", X, ["lower", "upper"], float, coverage)
        return self.__manyfit_predictor__().predict_interval(X, coverage)


@storable("classifier")
class MultiTaskClassifier(TaskClassifier, LinearEstimator):
    """A linear classifier for each task, all fitted together.

    The objective, the other parameters and the attributes are those of `MultiTaskRegressor`, with
    y = +1 for ``classes_[1]`` and -1 for the other class. With more than two classes each (task,
    class) is a task, that class against the rest. Each class then has a w0 and b0 of its own, and
    ``|w0|^2`` stands for the mean over classes.

    Parameters
    ----------
    loss : {"logistic", "hinge"}, default="logistic"
        ``log(1 + exp(-y f))`` or ``max(0, 1 - y f)``.

    Examples
    --------
    >>> from manyfit import MultiTaskClassifier, datasets
    >>> X, y = datasets.load_gapminder(return_X_y=True)
    >>> model = MultiTaskClassifier(task="country").fit(X, y > 60)
    >>> model.predict_proba(X).shape
    (1704, 2)
    """

    _loss_names = ("logistic", "hinge")

    def __init__(
        self,
        task: Any = None,
        sharing: Any = "auto",
        *,
        loss: str = "logistic",
        task_weight: str = "size",
        weights: str = "auto",
        fit_shared: bool = True,
        shared_alpha: float | None = None,
        fit_intercept: bool = True,
        intercept_alpha: float | None = None,
        standardize: bool = True,
        kernel: Any = None,
        typos: str = "auto",
        unseen: str = "warn",
        missing: str = "error",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        cv: Splitter = 5,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    @available_if(lambda self: self.loss != "hinge")
    def predict_proba(self, X: UserTable) -> Any:
        """Each class's probability: (n_rows, n_classes). For the logistic loss only.

        Past two classes, the one-against-the-rest probabilities are scaled to sum to 1. After a
        wide y the result is that of ``classes_[1]``, (n_rows, n_tasks), or past two classes a list
        with an array a task. An unseen task gets the mean probability over tasks.
        """
        return self._probabilities(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.classifier_tags.multi_label = True
        return tags
