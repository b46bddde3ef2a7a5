"""Estimators with shared layers and a head for each task."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from manyfit._checks import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_share,
    draw_seed,
)
from manyfit._estimators.base import TaskClassifier, TaskEstimator, TaskRegressor
from manyfit._estimators.fitted_rows import remember_rows
from manyfit._methods.network.layers import ACTIVATIONS
from manyfit._methods.network.model import Codes, Network
from manyfit._methods.network.training import Settings, train
from manyfit._model.records import storable
from manyfit._predictors.tasks import TaskPredictor
from manyfit._progress import progress
from manyfit._table.layout import Layout
from manyfit._table.task_index import UNSEEN_RULES
from manyfit._typing import Array, Floats, RandomState, UserTable


@dataclass(frozen=True)
class NetworkPredictor(TaskPredictor):
    network: Network

    def scores(self, X: UserTable) -> Floats:
        return self.network.scores(*self.layout.queries(X, self.estimator, self.unseen))


class NetworkEstimator(TransformerMixin, TaskEstimator):
    _saved = ("_network", "_layout", "n_iter_", "loss_curve_")

    def __init__(
        self,
        task: Any = None,
        hidden: Sequence[int] = (64, 32),
        *,
        activation: str = "tanh",
        codes: str = "subspace",
        radius: float | None = None,
        block_size: int | None = None,
        alpha: float = 0.1,
        learning_rate: float = 0.01,
        batch_size: int | None = None,
        max_iter: int = 1000,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        patience: int = 30,
        unseen: str = "warn",
        missing: str = "error",
        random_state: RandomState = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Train the layers and the heads. This needs ``pip install 'manyfit[network]'``.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_rows, n_columns)
            The task column and the features. Text and categorical columns are encoded.
        y : array-like of shape (n_rows,) or, with ``task=None``, (n_rows, n_tasks)
            The target. In a 2-D `y`, NaN marks a cell that was not measured.
        sample_weight : array-like of shape (n_rows,), optional
            A row of weight k counts as k rows.
        """
        settings = self._settings()
        layout, observed = Layout.learn(
            X, y, sample_weight, task=self.task, impute=self.missing == "impute",
            classify=is_classifier(self),
        )  # fmt: skip
        with progress(self.verbose) as report:
            trained = train(observed.rows, settings, report)
        if not trained.converged:
            warnings.warn(
                f"The held-out loss, now {trained.losses[-1]:.3g}, had not been still for "
                f"patience={self.patience} epochs when max_iter={self.max_iter} was reached. Raise "
                "max_iter, or set early_stopping=False to train for a fixed number of epochs.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._network, self._layout = trained.network, layout
        self._origin = {}
        self.n_iter_, self.loss_curve_ = len(trained.losses), trained.losses
        return remember_rows(self, X, y, sample_weight)

    def adapt(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Self:
        """Return a new estimator in which the tasks of X have heads fitted on these rows alone.

        Everything shared is held fixed, so all other tasks keep exactly their predictions, and
        neither the training rows nor JAX is needed. A task that the model has already is replaced.
        """
        layout = self._fitted_layout()
        observed = layout.observe(X, y, sample_weight, type(self).__name__)
        merged, source = layout.merged(observed)
        adapted = self._with(_network=self._network.adapted(observed.rows, source), _layout=merged)
        return remember_rows(adapted, X, y, sample_weight, earlier=self)

    def transform(self, X: UserTable) -> Array:
        """The learned features, (n_rows, hidden[-1]). They do not depend on a row's task."""
        encoded, _ = self._fitted_layout().queries(X, type(self).__name__, "ignore")
        return self._network.layers.transform(encoded)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` returns."""
        return np.array([f"unit_{k}" for k in range(self._fitted().layers.n_units)], object)

    @property
    def codes_(self) -> Array:
        """Each c_t: (n_tasks, n_units), or (n_tasks, n_classes, n_units) past two classes."""
        return _by_task(self._fitted().heads[..., :-1])

    @property
    def coef_(self) -> Array:
        """Each task's weights on the output of `transform`, in the units of y; shaped as codes_."""
        network = self._fitted()
        return _by_task(network.y_scale * (network.shared + network.heads)[..., :-1])

    @property
    def intercept_(self) -> Array:
        """The intercepts that go with `coef_`: (n_tasks,), or (n_tasks, n_classes)."""
        network = self._fitted()
        intercepts = (network.shared + network.heads)[..., -1]
        return _by_task(network.y_center + network.y_scale * intercepts)

    def _fitted(self) -> Network:
        self._fitted_layout()
        return self._network

    def __manyfit_predictor__(self) -> TaskPredictor:
        predictor = NetworkPredictor(self._fitted_layout(), self._network)
        return predictor.serving(type(self).__name__, vars(self))

    def _settings(self) -> Settings:
        hidden = _layer_widths(self.hidden)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("unseen", self.unseen, UNSEEN_RULES)
        check_choice("missing", self.missing, ("error", "impute"))
        check_number("alpha", self.alpha, zero=True)
        check_number("learning_rate", self.learning_rate)
        check_count("batch_size", self.batch_size, optional=True)
        check_count("max_iter", self.max_iter)
        check_count("patience", self.patience)
        check_flag("early_stopping", self.early_stopping)
        check_share("validation_fraction", self.validation_fraction)
        codes = Codes(self.codes, self.radius, self.block_size)
        codes.check(hidden[-1])
        return Settings(
            hidden, self.activation, codes, float(self.alpha), float(self.learning_rate),
            self.batch_size, self.max_iter,
            self.validation_fraction if self.early_stopping else None, self.patience,
            draw_seed(self.random_state),
        )  # fmt: skip


def _layer_widths(hidden: Any) -> tuple[int, ...]:
    widths = tuple(hidden) if isinstance(hidden, list | tuple | np.ndarray) else (hidden,)
    if not widths:
        raise ValueError(f"hidden={hidden!r} has no layer; give their widths, such as (64, 32).")
    for width in widths:
        check_count("a width in hidden", width)
    return tuple(map(int, widths))


def _by_task(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values


@storable("network_regressor")
class SharedNetworkRegressor(TaskRegressor, NetworkEstimator):
    """A neural network whose layers all tasks share, with a small linear head for each task.

    With h(x) the last layer's units, task t predicts the standardised target by ``f_t(x) =
    <c0 + c_t, h(x)> + b0 + b_t``, with c_t in the set that `codes` names. Adam minimises ::

        sum_ti ((y_ti - f_t(x_ti))^2 / (2 sigma^2) + log sigma)
            + 1/2 sum_tk (c_tk^2 / s_k^2 + log(1 + n_t s_k^2 mean(h_k^2) / sigma^2))
            + alpha / 2 * sum_layers n_inputs * |weights|^2

    over the noise sigma and the heads' spreads s_k too, so the heads' ridge needs no tuning. The
    first two lines approximate minus the log marginal likelihood. b_t counts as one more c_tk, of a
    unit that is always 1, and c0 as one more layer. After the descent every head is solved exactly
    on all of its task's rows, as in `adapt`.

    Parameters
    ----------
    task : str, int or list of them, optional
        The column of X that holds the task, by name or position. None means one task, or one for
        each column of a 2-D y.
    hidden : sequence of int, default=(64, 32)
        The widths of the shared layers. Their inputs are standardised.
    activation : {"tanh", "relu", "sigmoid", "silu"}, default="tanh"
        Applied after every layer.
    codes : {"subspace", "sparse", "union", "clusters"}, default="subspace"
        ``|c_t|_2 <= radius``; ``|c_t|_1 <= radius``; the Euclidean norms of c_t's blocks sum to at
        most `radius`; or c_t is `radius` on one unit and 0 on the others, at no cost.
    radius : float, optional
        By default "subspace" has the ridge alone, and the other sets have the radius 3.
    block_size : int, optional
        For "union": the length of a block, 2 by default. It must divide ``hidden[-1]``.
    alpha : float, default=0.1
        The ridge on the shared weights. Larger values give smoother features.
    learning_rate : float, default=0.01
        Adam's step size.
    batch_size : int, optional
        Rows a step. By default 128, or about half the number of tasks if that is more.
    max_iter : int, default=1000
        The most epochs. An epoch is one pass over the rows, or 25 steps if that is longer.
    early_stopping : bool, default=True
        Keep some rows from the descent, and return the layers that did best on them. If False,
        train on all rows for `max_iter` epochs.
    validation_fraction : float, default=0.1
        The share of the rows that is held out.
    patience : int, default=30
        Stop after this many epochs in which the held-out loss has not fallen by 0.1%.
    unseen : {"warn", "ignore", "error"}, default="warn"
        What to do about a task that `fit` did not see. It is predicted by the mean head.
    missing : {"error", "impute"}, default="error"
        "impute" gives an empty numeric cell its column's mean, and an empty category no level.
    random_state : int, RandomState or None, default=0
        Seeds the first weights, the held-out rows and the batches.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    n_iter_ : int
        The epochs that were run.
    loss_curve_ : array of shape (n_iter_,)
        The mean loss after each epoch, on the held-out rows or, if there are none, on all.

    Examples
    --------
    >>> from manyfit import SharedNetworkRegressor, datasets
    >>> X, y, _ = datasets.make_nonlinear_tasks()
    >>> model = SharedNetworkRegressor(task=0).fit(X, y)
    >>> model.transform(X).shape
    (1500, 32)
    """


@storable("network_classifier")
class SharedNetworkClassifier(TaskClassifier, NetworkEstimator):
    """A neural network for classes, with shared layers and a small linear head for each task.

    The parameters and attributes are those of `SharedNetworkRegressor`. In its objective the first
    line becomes ``sum_ti log(1 + exp(-y_ti f_t(x_ti)))``, with y = +1 for ``classes_[1]`` and -1
    for the other class, and that loss's second derivative takes the place of ``1 / sigma^2``. With
    more than two classes a task has a head for each, that class against the rest.

    Examples
    --------
    >>> from manyfit import SharedNetworkClassifier, datasets
    >>> X, y, _ = datasets.make_nonlinear_tasks()
    >>> model = SharedNetworkClassifier(task=0).fit(X, y > 0)
    >>> model.predict_proba(X).shape
    (1500, 2)
    """

    def predict_proba(self, X: UserTable) -> Any:
        """Each class's probability, shaped as by `MultiTaskClassifier.predict_proba`."""
        return self._probabilities(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags
