"""The task's own training loop and loss, which members and the committee both use."""

from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedtally.data import Rows, Schema
from fedtally.learning.optimizer import Optimizer
from fedtally.learning.recipe import Recipe
from fedtally.learning.runtime import placed

PREDICTED_VALUES = 2**19
"""How many input values go through a model at once when it only predicts."""


def outputs(model: nn.Module, x: torch.Tensor, schema: Schema) -> torch.Tensor:
    """Return one logit for each class, or one number, for each row."""
    first = next(model.parameters(), x)
    result: torch.Tensor = model(x.to(first.device, first.dtype if x.is_floating_point() else None))
    result = result.to(torch.promote_types(result.dtype, torch.float32))
    if result.ndim == 1:
        result = result[:, None]
    if len(schema.classes or ()) == 2 and result.shape[1:] == (1,):
        return nn.functional.pad(result, (1, 0))
    return result


def predict(model: nn.Module, x: NDArray[Any], schema: Schema) -> NDArray[np.floating[Any]]:
    model.eval()
    with torch.inference_mode():
        pieces = torch.split(as_tensor(x), max(1, PREDICTED_VALUES // x[0].size))
        return torch.cat([outputs(model, piece, schema) for piece in pieces]).numpy(force=True)


def loss(model: nn.Module, x: torch.Tensor, y: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    predicted = outputs(model, x, recipe.schema)
    y = y.to(predicted.device)
    if not recipe.schema.classes:
        return nn.functional.mse_loss(predicted[:, 0], y.to(predicted.dtype))
    if recipe.class_weights is None:
        return nn.functional.cross_entropy(predicted, y)
    weights = torch.tensor(recipe.class_weights, device=y.device)[y]
    return (nn.functional.cross_entropy(predicted, y, reduction="none") * weights).mean()


def fit(model: nn.Module, rows: Rows, recipe: Recipe) -> None:
    """Train for the task's epochs."""
    take_steps(model.train(), rows, recipe, recipe.training.epochs * recipe.training.batches(len(rows)))


def take_steps(model: nn.Module, rows: Rows, recipe: Recipe, steps: int) -> None:
    batches = recipe.training.batches(len(rows))
    x, y = as_tensor(rows.x), as_tensor(rows.y)
    epochs: Iterator[Any] = (torch.randperm(len(rows)).tensor_split(batches) for _ in repeat(None))
    with placed(model, recipe.training.device):
        optimizer = Optimizer(model, recipe.training)
        for batch in islice(chain.from_iterable(epochs), steps):
            optimizer.zero_grad()
            torch.autograd.backward(loss(model, x.index_select(0, batch), y.index_select(0, batch), recipe))
            optimizer.step()
        optimizer.zero_grad()


def blank_rows(count: int, schema: Schema) -> torch.Tensor:
    return torch.zeros(count, *schema.input_shape, dtype=torch.int64 if schema.inputs == "tokens" else None)


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements="W"))
