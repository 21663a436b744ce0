"""Work that is spread over cores gives what one core gives."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import fedtally as api
from fedtally.learning import metrics, scorer, training
from fedtally.learning.runtime import threads_for
from fedtally.simulation import run, workers
from fedtally_protocol import slices
from support.tasks import MIXED_MEMBERS, run_to, small_cast, write_mixed_task

MODEL = """\
import numpy as np, torch
from torch import nn

class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.by = {shift}
    def forward(self, x):
        return x + self.by

def build():
    return nn.Sequential(Shift(), nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 3))
"""
TASK = """\
name = "spread"
rounds = 4
screening = "off"
model = { factory = "model.py:build" }
data = { holdout = "holdout.npz" }
"""
TASK += MIXED_MEMBERS
EAGER = """\
import sys, time, fedtally
from fedtally.simulation import run, workers
workers.WORTH_SECONDS = workers.LEAST_SECONDS = 0
run.cores = lambda: 2
fedtally.simulate(sys.argv[1], sys.argv[2], watch=lambda task: task.round == 2 and (print(flush=True), time.sleep(60)))
"""


def write_task(folder, shift="0"):
    (folder / "model.py").write_text(MODEL.format(shift=shift))
    return write_mixed_task(folder, TASK, growth=30)


def outcome(file, name, **options):
    api.simulate(file, out := file.parent / name, **options)
    return json.loads((out / "result.json").read_text())["members"], (out / "model.safetensors").read_bytes()


def running(parent):
    children = [child for child in parent.children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "popen_loky_posix" in " ".join(child.cmdline())]


@pytest.fixture
def eager(monkeypatch):
    """Start two workers for any task, and list the trainings that the simulation does itself."""

    def switch_on():
        monkeypatch.setattr(workers, "WORTH_SECONDS", 0)
        monkeypatch.setattr(workers, "LEAST_SECONDS", 0)
        monkeypatch.setattr(run, "cores", lambda: 2)
        fit, here = training.fit, []
        monkeypatch.setattr(training, "fit", lambda *given: (here.append(len(given[1])), fit(*given)))
        return here

    return switch_on


def test_workers_give_the_same_model_and_payouts_and_end_with_the_task(tmp_path, eager):
    file = write_task(tmp_path)
    alone = outcome(file, "alone")
    here = eager()
    assert outcome(file, "spread") == alone
    assert here == [150]
    assert not running(psutil.Process())


def test_a_killed_worker_changes_no_result(tmp_path, eager, caplog):
    def kill(task):
        for worker in running(psutil.Process())[:1] if task.round == 2 else ():
            worker.kill()

    file = write_task(tmp_path)
    alone = outcome(file, "alone")
    eager()
    assert outcome(file, "spread", watch=kill) == alone
    assert "members now train one after another" in caplog.text


def test_a_model_that_another_process_builds_otherwise_is_trained_here(tmp_path, eager, caplog):
    here = eager()
    outcome(write_task(tmp_path, shift="np.random.rand()"), "spread")
    assert "trains to another result" in caplog.text
    assert len(here) == 3 * 4 + 2 + 2


def test_a_short_task_starts_no_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "cores", lambda: 2)
    seen = []
    outcome(write_task(tmp_path), "short", watch=lambda task: seen.extend(running(psutil.Process())))
    assert not seen


def test_workers_end_when_their_simulation_is_killed(tmp_path):
    command = [sys.executable, "-c", EAGER, write_task(tmp_path), tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as simulation:
        simulation.stdout.readline()
        left = running(psutil.Process(simulation.pid))
        simulation.kill()
    assert len(left) == 2
    deadline = time.monotonic() + 20
    while (left := [each for each in left if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.1)
    assert not left


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("architecture", ["linear", "mlp"])
def test_the_scorer_gives_each_models_own_utility(embedded, tmp_path, monkeypatch, architecture, cores):
    monkeypatch.setattr(training, "PREDICTED_VALUES", 400)
    monkeypatch.setattr(scorer, "WORTH_A_THREAD", 0)
    monkeypatch.setattr(scorer, "cores", lambda: cores)
    cast = small_cast(embedded, tmp_path, screening="off", model={"architecture": architecture})
    task = run_to(cast, "sum")
    bench = cast.benches.of(cast.channel.state, task)
    rows = cast.nodes[task.leader].reviewer(task, "screening").rows
    offsets = np.random.default_rng(0).normal(size=(40, bench.layout.size.length)) / 10
    outputs = (training.predict(bench.at(offset), rows.x, bench.recipe.schema) for offset in offsets.copy())
    expected = [metrics.utility("loss", output, rows.y, bench.recipe) for output in outputs]
    with threads_for(0):
        scored = scorer.Scorer(bench, rows, "loss").utilities(enumerate(offsets))
    assert scored == pytest.approx(dict(enumerate(expected)), abs=1e-5)
    model = bench.copy_at(0)
    own = training.predict(model, rows.x, bench.recipe.schema)
    assert scorer.Scorer(bench, rows, "loss").outputs(model) == pytest.approx(own, abs=1e-5)


def test_no_slice_is_still_worked_on_once_one_has_failed():
    busy = set()

    def work(place):
        busy.add(threading.get_ident())
        time.sleep(0.01 * bool(place.start))
        busy.remove(threading.get_ident())
        return 1 // place.start

    with pytest.raises(ZeroDivisionError):
        list(slices.each(work, 40, 1))
    assert not busy


def test_slices_that_wait_for_one_caller_do_not_hold_up_that_callers_own():
    """A trustee's slices read the embedded ledger, whose lock the contract holds while it works on its own."""
    ledger, waiting = threading.Lock(), threading.Semaphore(0)

    def read(place):
        waiting.release()
        if free := ledger.acquire(timeout=10):
            ledger.release()
        return free

    with ThreadPoolExecutor(1) as trustee:
        with ledger:
            reading = trustee.submit(list, slices.each(read, slices.THREADS + 2, 1))
            for _ in range(slices.THREADS):
                waiting.acquire()
            assert list(slices.each(lambda place: place.start, 3, 1)) == [0, 1, 2]
        assert all(reading.result())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_works_on_slices():
    def starts():
        return list(slices.each(lambda place: place.start, 40, 1))

    assert starts() == list(range(40))
    if not (child := os.fork()):
        os._exit(starts() != list(range(40)))
    assert psutil.Process(child).wait(20) == 0
