"""A process that trains some of a simulation's members.

torch is imported late, because the simulation waits until a new worker has read its rows.
"""

import copy
import os
import signal
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psutil

if TYPE_CHECKING:
    from fedtally.roles.member import Round

_ROWS: dict[str, tuple[Any, Any]] = {}
_MODEL: list[Any] = []


def start(simulation: int, rows: dict[str, tuple[Any, Any]]) -> None:
    """Ctrl-C is for the simulation to handle. A worker ends when it does, even if it is killed."""

    def end_with_it() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(simulation).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_it, daemon=True).start()
    _ROWS.update(rows)


def train(name: str, round: "Round", weights: bytes) -> tuple[bytes, bytes]:
    """Return the member's trained weights, and the state in which training leaves its random numbers."""
    import torch

    from fedtally.data import Rows
    from fedtally.learning.layout import load_weights, save_weights
    from fedtally.learning.models import build_model
    from fedtally.learning.runtime import threads_for
    from fedtally.roles.member import seeded_for

    if not _MODEL:
        _MODEL.append(build_model(round.recipe))
    model = copy.deepcopy(_MODEL[0])
    load_weights(model, weights, "The global model")
    with threads_for(0), seeded_for(name, round):
        round.fit(model, Rows(*_ROWS[name]))
        return save_weights(model), torch.get_rng_state().numpy().tobytes()
