"""Running the same rows through many models of one shape, which is nearly all that a valuation does."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedtally.data import Rows
from fedtally.learning import metrics, training
from fedtally.learning.recipe import BuiltIn
from fedtally.learning.runtime import SMALL_MODEL, cores, has_gpu, placed
from fedtally.learning.workbench import Workbench
from fedtally_protocol.fixed_point import Floats
from fedtally_protocol.terms import Metric

WORTH_A_THREAD = 2**26
"""Rows times values. A shorter pass is mostly Python, which runs in one thread at a time."""


class Scorer:
    def __init__(self, bench: Workbench, rows: Rows, metric: Metric) -> None:
        recipe, size = bench.recipe, bench.layout.size.length
        self._bench, self._rows, self._metric, self._device = bench, rows, metric, recipe.training.device
        # A large model uses every core as it is.
        threaded = len(rows) * size >= WORTH_A_THREAD and size < SMALL_MODEL and not has_gpu(self._device)
        self._copies = [bench.copy_at(0) for _ in range(cores() + 1)] if threaded and cores() > 1 else []
        dense = isinstance(recipe.model, BuiltIn) and recipe.model.architecture != "cnn"
        # On AMD processors, oneDNN multiplies over twice as fast as torch's default does.
        self._pieces = None
        if dense and not has_gpu(self._device) and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
            flat = training.as_tensor(rows.x).flatten(1).float()
            count = max(1, training.PREDICTED_VALUES // flat.shape[1])
            self._pieces = [piece.to_mkldnn() for piece in torch.split(flat, count)]

    def utilities(self, models: Iterable[tuple[int, Floats]]) -> dict[int, float]:
        """Score numbered models, which are given as offsets. One is made ready while others run."""
        if not self._copies:
            return {number: self._utility(self._bench.at(offset)) for number, offset in models}
        scored: dict[int, Future[float]] = {}
        running: deque[Future[float]] = deque(maxlen=len(self._copies))
        with ThreadPoolExecutor(len(self._copies) - 1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for (number, offset), copy in zip(models, cycle(self._copies)):
                if len(running) == len(self._copies):
                    running[0].result()
                scored[number] = pool.submit(self._utility, self._bench.at(offset, copy))
                running.append(scored[number])
        return {number: future.result() for number, future in scored.items()}

    def _utility(self, model: nn.Module) -> float:
        return metrics.utility(self._metric, self.outputs(model), self._rows.y, self._bench.recipe)

    def outputs(self, model: nn.Module) -> NDArray[np.floating[Any]]:
        """They come column by column, because NumPy is slow to reduce short rows."""
        if self._pieces is None:
            with placed(model, self._device):
                return np.asfortranarray(training.predict(model, self._rows.x, self._bench.recipe.schema))
        with torch.inference_mode():
            return np.asfortranarray(torch.cat([model(piece).to_dense() for piece in self._pieces]).numpy())
