"""One step of Adam on a minibatch, compiled by JAX."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from manyfit._methods.network.layers import forward
from manyfit._methods.network.parameters import Batch, Parameters

HEAD_PACE = 3.0  # heads and the noise start far off, and must keep up with the layers
AVERAGING = 0.03  # the last step's share in the running average of the parameters
LEAST_LOG_SCALE = -6.0

_adam = optax.scale_by_adam(b2=0.99)


class State(NamedTuple):
    parameters: Parameters
    average: Parameters
    moments: Any


def start(parameters: Parameters) -> State:
    zeros = jax.tree.map(lambda array: 0 * array, parameters)  # in NumPy: nothing to compile
    moments = optax.ScaleByAdamState(jnp.zeros((), jnp.int32), zeros, zeros)
    return State(parameters, parameters, moments)


def fetch(parameters: Parameters) -> Parameters:
    """As NumPy arrays in double precision."""
    return jax.tree.map(lambda array: array.astype(float), jax.device_get(parameters))


@partial(jax.jit, static_argnames=("activation", "classify", "clusters"))
def step(
    state: State, batch: Batch, rate: float, ridges: list[float], *, activation: str,
    classify: bool, clusters: bool,
) -> State:  # fmt: skip
    gradient = jax.grad(_objective)(state.parameters, batch, ridges, activation, classify, clusters)
    moves, moments = _adam.update(gradient, state.moments)
    moves = moves._replace(heads=HEAD_PACE * moves.heads, log_noise=HEAD_PACE * moves.log_noise)
    if clusters:  # their codes are chosen outright, between epochs
        learned = jnp.arange(len(moves.log_spread)) == len(moves.log_spread) - 1
        moves = moves._replace(heads=moves.heads * learned, log_spread=moves.log_spread * learned)
    new = jax.tree.map(lambda old, move: old - rate * move, state.parameters, moves)
    new = new._replace(
        log_spread=jnp.maximum(new.log_spread, LEAST_LOG_SCALE),
        log_noise=jnp.maximum(new.log_noise, LEAST_LOG_SCALE),
    )
    return State(new, optax.incremental_update(new, state.average, AVERAGING), moments)


def _objective(
    parameters: Parameters, batch: Batch, ridges: list[float], activation: str, classify: bool,
    clusters: bool,
) -> Any:  # fmt: skip
    """An estimate, from one batch, of the objective over the total count of rows."""
    units = forward(batch.inputs, parameters.weights, parameters.biases, activation, jnp)
    units = jnp.column_stack([units, jnp.ones(len(units))])[:, None, :]
    spread, heads = jnp.exp(parameters.log_spread), parameters.heads[batch.task]
    fitted = (units * (parameters.shared + spread * heads)).sum(axis=2)
    if classify:
        losses = jax.nn.softplus(-batch.y * fitted)
        curvature = jax.lax.stop_gradient(jax.nn.sigmoid(fitted) * jax.nn.sigmoid(-fitted))
    else:
        curvature = jnp.full_like(fitted, jnp.exp(-2 * parameters.log_noise))
        losses = curvature * (fitted - batch.y) ** 2 / 2 + parameters.log_noise
    # Integrating a head out adds half a log-determinant, of which this is the diagonal. Without it
    # the spreads would grow for ever; with it, units that the tasks do not need are switched off.
    information = jnp.tensordot(batch.weight, curvature[..., None] * units**2, 1)
    information *= spread**2 / batch.weight.sum()
    costs = heads**2 + jnp.log1p(batch.task_count[:, None, None] * information)
    costs = costs[..., -1:] if clusters else costs
    rows = losses.sum(axis=1) + costs.sum(axis=(1, 2)) / (2 * batch.task_count)
    matrices = [*parameters.weights, parameters.shared[:, :-1]]
    decay = sum(ridge * (matrix**2).sum() for ridge, matrix in zip(ridges, matrices, strict=True))
    return (batch.weight * rows).mean() + decay / 2
