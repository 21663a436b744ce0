"""torch's global settings, held for one piece of work at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import loky
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from fedtally.learning.recipe import Device
from fedtally_protocol.blob import digest
from fedtally_protocol.boxes import label

SMALL_MODEL = 500_000
MOST_CORES = 8

_LOCK = threading.RLock()
_BLAS = ThreadpoolController()
_THREADS = torch.get_num_threads()


def cores() -> int:
    """How many small models to work on side by side. OMP_NUM_THREADS and a container's quota both limit it."""
    return int(min(MOST_CORES, _THREADS, loky.cpu_count()))


@contextmanager
def seeded(*purpose: str | int) -> Iterator[None]:
    """Draw random numbers that depend only on `purpose`, and leave the caller's own stream as it was."""
    with _LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(digest(label(*purpose))[:15], 16))
        yield


@contextmanager
def threads_for(parameters: int) -> Iterator[None]:
    """Work on a small model in one thread. More only wait for each other, and badly so beside other processes."""
    with _LOCK:
        before = torch.get_num_threads()
        torch.set_num_threads(1 if parameters < SMALL_MODEL else before)
        try:
            with _BLAS.limit(limits=1 if parameters < SMALL_MODEL else None, user_api="blas"):
                yield
        finally:
            torch.set_num_threads(before)


def has_gpu(device: Device) -> bool:
    """Only CUDA counts, since directions need float64."""
    return device == "auto" and torch.cuda.is_available()


@contextmanager
def placed(model: nn.Module, device: Device) -> Iterator[None]:
    """Hold a model on the GPU, if the task allows one and this machine has one."""
    if not has_gpu(device):
        yield
        return
    # TF32 keeps ten bits of each value, which would take an honest node's scores past the committee's tolerance.
    exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
    with _LOCK, exact, torch.random.fork_rng(devices=[torch.cuda.current_device()]):
        torch.cuda.manual_seed(torch.initial_seed())
        try:
            model.cuda()
            yield
        finally:
            model.cpu()
