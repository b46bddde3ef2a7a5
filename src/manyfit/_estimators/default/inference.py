"""What a statistician asks of a fit: contrasts, tests, the likelihood and residuals."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from manyfit._default.slopes import MOST_SLOPES
from manyfit._default.study import Study
from manyfit._estimators.default.target import Target
from manyfit._estimators.fitted_rows import fitted_rows
from manyfit._methods.mixed.fit import fit_mixed
from manyfit._methods.mixed.problem import Grouping, MixedProblem
from manyfit._model.sampling import Sampling
from manyfit._model.terms.base import predict_sum
from manyfit._predictors import plain_summary
from manyfit._predictors.residuals import quantile_residuals
from manyfit._predictors.roles import RolePredictor
from manyfit._predictors.row_sample import KEPT, column_places, labelled_hashes
from manyfit._predictors.weights import Weights
from manyfit._table.roles import Key
from manyfit._table.table import Table, as_table
from manyfit._table.targets import read_sample_weight, read_target
from manyfit._typing import Bools, Floats, UserTable

SAMPLE_ROWS = 1000  # over which the noise on the link's scale is averaged
FEW_LEVELS, FEW_WEIGHTS = 100, 50  # past either, intervals of shrunk weights follow the normal law


class Inference(ABC):
    """The methods that `ManyfitRegressor` and `ManyfitClassifier` have for it."""

    @abstractmethod
    def _fitted(self) -> RolePredictor: ...

    def contrast(self, column: Key, by: UserTable = None, coverage: float = 0.9) -> UserTable:
        """In the plain mixed model: each later level of a category less each earlier one.

        Numbers are held at their means, and the other categories' levels count evenly, as in
        emmeans. The p-values are not adjusted for the number of contrasts.

        Parameters
        ----------
        column : str or int
            A category. For a number, the contrast is its slope.
        by : str, int or list of them, optional
            Categories at each of whose levels to compare.
        coverage : float, default=0.9

        Returns
        -------
        data frame
            The `by` columns, ``contrast``, ``estimate``, ``se``, ``df``, ``lower``, ``upper`` and
            ``p``, on the link's scale. They are empty where the design cannot identify them.
        """
        return self._fitted().contrast(column, by, coverage)

    def test(self) -> UserTable:
        """In the plain mixed model: an F test of each feature and each interaction.

        A feature that also interacts is tested on average over the others, as `contrast` takes it.
        The columns are ``term``, ``statistic``, ``df``, ``df_residual`` and ``p``.
        """
        return self._fitted().test()

    def residuals(self, X: UserTable, y: UserTable, sample_weight: UserTable = None) -> Floats:
        """Where each y lies in its predicted distribution, as a normal score.

        They are standard normal where the model holds, whatever the loss. A count or a class gets a
        fixed random place within its own probability. A row that the model was fitted on is judged
        without its own pull on the effects. Give `sample_weight` where it is a precision.
        """
        predictor, table = self._fitted(), as_table(X)
        given = None if sample_weight is None else read_sample_weight(sample_weight, table.n_rows)
        if given is not None:
            given = np.maximum(given, 1e-300)
        target, inputs = Target.later(predictor, table, y, given), predictor.read(table)
        values, weight = target.y, target.later_weights(predictor, given)
        if target.trials is not None:  # a row is then one count, whatever its trials
            inputs, weight = replace(inputs, trials=target.trials), np.ones(len(values))
            values = (values * target.trials).round()
        return quantile_residuals(predictor, inputs, values, weight, self._was_fitted(table, y))

    def _was_fitted(self, table: Table, y: UserTable) -> Bools:
        """Of a long table only a sample is remembered, and that decides for all rows."""
        predictor, found = self._fitted(), np.zeros(table.n_rows, bool)
        target = read_target(y, table.n_rows, wide=True)[0]
        hashes = labelled_hashes(table, column_places(predictor, table), target)
        for sample in fitted_rows(self):
            is_known = np.isin(hashes, sample.hashes)
            if len(sample.hashes) == KEPT:
                hashed = min(sample.n_rows / predictor.summary.n_rows, 1.0)
                is_known |= is_known.sum() > hashed * (hashes <= sample.hashes[-1]).sum() / 2
            found |= is_known
        return found

    @property
    def log_likelihood_(self) -> float:
        """Of the plain mixed model, as in R: restricted for the squared and lognormal losses."""
        return plain_summary.log_likelihood(self._plain())

    @property
    def aic_(self) -> float:
        """Akaike's criterion. Restricted likelihoods compare only models with the same features."""
        return plain_summary.aic(self._plain())

    @property
    def shared_covariance_(self) -> Floats:
        """That of the plain mixed model's `shared_effects`, in their order."""
        predictor = self._plain()
        assert predictor.covariance is not None
        contrasts = Weights.of(predictor).contrasts
        return contrasts @ predictor.covariance[0] @ contrasts.T

    def _plain(self) -> RolePredictor:
        """An attribute that a model lacks must raise what `hasattr` expects."""
        predictor = self._fitted()
        try:
            plain_summary.sampling_of(predictor, "likelihood or covariance to report")
        except ValueError as error:
            raise _Absent(*error.args) from None
        return predictor


class _Absent(ValueError, AttributeError):
    pass


def concluded(predictor: RolePredictor, study: Study) -> RolePredictor:
    """With the tables of a plain model in its summary. `study` may hold a sample of the rows."""
    if not predictor.is_plain:
        return replace(predictor, sampling=_unshrunk_sampling(predictor, study))
    rows = np.linspace(0, len(study) - 1, min(len(study), SAMPLE_ROWS)).astype(int)
    inputs, model = study.inputs.take(rows), predictor.model
    links = predict_sum(model.anchor_terms, inputs) + inputs.offset[:, None]
    noise = model.likelihood.link_noise(study.y[rows, None], links)
    return replace(
        predictor, summary=plain_summary.with_tables(predictor, noise, study.is_noise_known)
    )


def _unshrunk_sampling(predictor: RolePredictor, study: Study) -> Sampling | None:
    """Shrunk weights' intervals borrow the degrees of freedom of the like plain model."""
    model, inputs, width = predictor.model, study.inputs, predictor.roles.design.width
    is_small = min(study.n_levels, default=len(study)) <= FEW_LEVELS and width <= FEW_WEIGHTS
    if (
        predictor.covariance is None
        or study.has_time
        or not (is_small and model.likelihood.is_quadratic)
    ):
        return None
    groupings = []
    for g, count in enumerate(study.n_levels):
        Z = model.effects(g, width).columns(inputs)[:, : 1 + MOST_SLOPES]
        groupings.append(Grouping(inputs.levels[:, g].copy(), count, Z, "diagonal"))
    problem = MixedProblem(
        model.likelihood, study.y, inputs.design, groupings, study.weight, study.offset
    )
    return fit_mixed(problem).sampling
