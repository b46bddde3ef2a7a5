"""Epochs of minibatches, stopped early on held-out rows."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from manyfit._methods.dictionary.code_sets import BlockBall, Vertices
from manyfit._methods.network.batches import distinct_rows, hold_out, minibatches
from manyfit._methods.network.layers import Layers, standardised
from manyfit._methods.network.model import Codes, Network, target_columns
from manyfit._methods.network.parameters import Batch, Parameters, initial_parameters, padded
from manyfit._methods.rows.build import Rows
from manyfit._methods.rows.scaling import Scaling, moments
from manyfit._model.likelihoods import Logistic, Squared
from manyfit._progress import Report
from manyfit._typing import Array

LEAST_STEPS = 25  # in an epoch, or patience would mean next to nothing on a small table
PROGRESS = 1e-3  # a smaller relative fall of the held-out loss does not renew the patience


@dataclass(frozen=True)
class Settings:
    hidden: tuple[int, ...]
    activation: str
    codes: Codes
    alpha: float
    learning_rate: float
    batch_size: int | None
    max_iter: int
    validation_fraction: float | None  # None trains for `max_iter` epochs
    patience: int
    seed: int


@dataclass(frozen=True)
class Trained:
    network: Network
    losses: Array  # after each epoch: on the held-out rows, or if there are none on all
    converged: bool


def train(rows: Rows, settings: Settings, report: Report) -> Trained:
    """Learn everything shared on most of the rows, then the heads exactly on all of them."""
    rows, places = distinct_rows(rows, settings.seed)
    training, held = hold_out(places, settings.validation_fraction or 0.0)
    run = _Run(rows, training, settings)
    watched, stops_early = _subset(rows, held) if len(held) else rows, settings.validation_fraction
    losses: list[float] = []
    mark, waited = np.inf, 0
    while len(losses) < settings.max_iter and waited < settings.patience:
        network = run.epoch()
        loss = _mean_loss(network, watched)
        if not np.isfinite(loss):
            raise ValueError(
                f"Training diverged in epoch {len(losses) + 1}; lower "
                f"learning_rate={settings.learning_rate:g}."
            )
        if not stops_early or loss < min(losses, default=np.inf):
            best = network
        losses.append(loss)
        improved = not stops_early or loss < mark * (1 - PROGRESS) - 1e-5
        mark, waited = (loss, 0) if improved else (mark, waited + 1)
        report(f"Epoch {len(losses)}, loss {loss:.4f}", len(losses) / settings.max_iter)
    heads = best.best_heads(rows)
    network = replace(best, heads=heads, fallback=best.shared + heads.mean(axis=0))
    return Trained(network, np.array(losses), not stops_early or waited >= settings.patience)


class _Run:
    """The state of the descent, and the rows that it draws from."""

    def __init__(self, rows: Rows, training: Array, settings: Settings) -> None:
        self.descent, self.rows, self.settings = _import_descent(), rows, settings
        self.training, self.code_set = training, settings.codes.as_set()
        self.scaling = Scaling.standard(*moments(rows.X, rows.count), center=True)
        self.y_center, self.y_scale = _target_units(rows)
        self.targets = target_columns(rows, self.y_center, self.y_scale).astype(np.float32)
        count = rows.count[training]
        self.weight = (rows.count / count.mean()).astype(np.float32)
        task_counts = np.bincount(rows.task[training], count, rows.n_tasks)
        self.task_count = task_counts[rows.task].astype(np.float32)
        n_inputs = [rows.X.shape[1], *settings.hidden]
        self.ridges = [float(settings.alpha * n / count.sum()) for n in n_inputs]
        rng = np.random.default_rng(settings.seed)
        # Adam touches every head in each step, which must not cost more than the batch itself.
        size = settings.batch_size or max(128, padded(rows.n_tasks // 2))
        size = min(size, max(128, padded(len(training))))
        self.batches = minibatches(training, size, rng)
        self.n_steps = max(LEAST_STEPS, -(-len(training) // size))
        self.state = self.descent.start(
            initial_parameters(rows.X.shape[1], settings.hidden, rows.n_tasks, rows.n_groups, rng)
        )

    def epoch(self) -> Network:
        """Take an epoch's steps, and return the running average of the parameters."""
        settings, clusters = self.settings, isinstance(self.code_set, Vertices)
        if clusters:
            self._choose_clusters()
        for chosen in islice(self.batches, self.n_steps):
            self.state = self.descent.step(
                self.state, self._batch(chosen), settings.learning_rate, self.ridges,
                activation=settings.activation, classify=self.rows.n_classes > 0, clusters=clusters,
            )  # fmt: skip
            if isinstance(self.code_set, BlockBall):
                self._project(self.code_set)
        return self._network(self.state.average)

    def _batch(self, chosen: Array) -> Batch:
        X = self.rows.X
        inputs = np.zeros((len(chosen), padded(X.shape[1])), np.float32)
        inputs[:, : X.shape[1]] = standardised(X[chosen], self.scaling)
        columns = (self.rows.task, self.targets, self.weight, self.task_count)
        return Batch(inputs, *(column[chosen] for column in columns))

    def _project(self, ball: BlockBall) -> None:
        parameters = self.state.parameters
        heads, spread = np.array(parameters.heads), np.exp(np.asarray(parameters.log_spread)[:-1])
        codes = heads[..., :-1] * spread
        heads[..., :-1] = ball.project(codes.reshape(-1, len(spread))).reshape(codes.shape) / spread
        self.state = self.state._replace(parameters=parameters._replace(heads=heads))

    def _choose_clusters(self) -> None:
        """Small steps never carry a code from one vertex to another, so try them all."""
        network = self._network(self.state.parameters)
        heads = np.zeros(self.state.parameters.heads.shape, np.float32)
        best = network.best_heads(_subset(self.rows, self.training))
        heads[: len(best)] = best / network.spread
        self.state = self.state._replace(
            parameters=self.state.parameters._replace(heads=heads),
            average=self.state.average._replace(heads=heads),
        )

    def _network(self, parameters: Parameters) -> Network:
        rows, settings, own = self.rows, self.settings, self.descent.fetch(parameters)
        weights = [own.weights[0][: rows.X.shape[1]], *own.weights[1:]]
        spread = np.exp(own.log_spread)
        return Network(
            Layers(self.scaling, weights, own.biases, settings.activation), own.shared,
            own.heads[: rows.n_tasks] * spread, own.shared, spread,
            1.0 if rows.n_classes else float(np.exp(2 * own.log_noise)), settings.codes,
            self.y_center, self.y_scale,
        )  # fmt: skip


def _import_descent() -> Any:
    try:
        from manyfit._methods.network import descent
    except ImportError as error:
        raise ImportError(
            f"Training a shared network needs JAX and Optax ({error}). Install them with: "
            "pip install 'manyfit[network]'. A fitted model predicts and adapts without them."
        ) from error
    return descent


def _subset(rows: Rows, kept: Array) -> Rows:
    return replace(
        rows, X=rows.X[kept], task=rows.task[kept], y=rows.y[kept], count=rows.count[kept]
    )


def _target_units(rows: Rows) -> tuple[float, float]:
    if rows.n_classes:
        return 0.0, 1.0
    mean, variance = moments(rows.y[:, None], rows.count)
    return float(mean[0]), float(np.sqrt(variance[0])) or 1.0


def _mean_loss(network: Network, rows: Rows) -> float:
    """For the standardised target."""
    with np.errstate(all="ignore"):  # the caller reports a run that diverged
        fitted = (network.scores(rows.X, rows.task) - network.y_center) / network.y_scale
        targets = target_columns(rows, network.y_center, network.y_scale)
        losses = (Logistic() if rows.n_classes else Squared()).value(targets, fitted)
        return float(np.average(losses.mean(axis=1), weights=rows.count))
