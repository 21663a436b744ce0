"""The valuations, on updates that are known, with plain sums in place of the cipher."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally_protocol import fixed_point
from fedtally_protocol.blob import split
from fedtally_protocol.bundle import Bundle
from fedtally_protocol.path import Path, _speeds
from fedtally_protocol.securesv import SecureSV
from fedtally_protocol.task import Member, Round, Verdict
from fedtally_protocol.terms import Size, Terms
from fedtally_protocol.valuation import Evidence, learning_rounds
from fedtally_protocol.verdicts import MISSED

SIZE, ROWS = Size(12, 2), 640
SCALE = fixed_point.budget(Terms(name="t"), SIZE, 3, ROWS, ROWS)
USUAL, LEFT_OUT = Verdict(16, length=1000, expected=1000), Verdict(0, "standing")
FORWARD, ASIDE = np.eye(14)[:2]


def times(factor):
    return Verdict(16, length=round(1000 * factor), expected=1000)


def valuation(kind, own, learning=1):
    """Members a and b are usual in every round, and x has these verdicts."""
    materials = SimpleNamespace(size=SIZE, batch_size=32)
    task = SimpleNamespace(terms=Terms(name="t"), scale=SCALE, materials=materials, opened=len(own), learning=learning)
    rounds = [
        Round(number, {"a": USUAL, "b": USUAL} | ({"x": verdict} if verdict else {}), split(b"mean")[0])
        for number, verdict in enumerate(own, start=1)
    ]
    return kind(task, {name: Member(name, "org", ROWS, "") for name in "abx"}, rounds)


def models(kind, own, updates, step=FORWARD):
    """Each member sends the same update in every round, and the global model takes the same step."""
    valued, basis, opened = valuation(kind, own), np.eye(12)[: kind.basis], []
    for query in valued.queries():
        for row in query.rows:
            total = sum(part.weight * updates[part.account] for part in row) * SCALE.unit
            opened += list(basis[query.directions] @ total[:12] * SCALE.direction if query.directions else total)
    coalitions = valued.coalitions(
        Evidence(np.rint(opened).astype(np.int64), Bundle(basis), lambda rounds: rounds * step)
    )
    return lambda names: next(coalitions(np.array([[name in names for name in "abx"]])))[1]


def test_everyone_reaches_the_final_model_and_a_member_alone_ends_to_its_own_side():
    model = models(Path, [USUAL] * 10, {"a": FORWARD + ASIDE, "b": FORWARD - ASIDE, "x": FORWARD})
    assert model("abx") == pytest.approx(10 * FORWARD, abs=0.01)
    assert model("a") == pytest.approx(10 * FORWARD + 0.7 * 2 * ASIDE, abs=0.01)


@pytest.mark.parametrize("factor", [0.25, 1.5, 4])
def test_scaling_an_update_changes_no_coalition(factor):
    updates = {"a": FORWARD, "b": 1.2 * FORWARD, "x": 0.8 * FORWARD + ASIDE}
    honest = models(Path, [USUAL] * 10, updates)
    scaled = models(Path, [times(factor)] * 10, updates | {"x": factor * updates["x"]})
    assert honest("x")[0] < 9
    for names in ("x", "a", "ax", "abx"):
        # Lengths are compared in steps of 2^-16.
        assert scaled(names) == pytest.approx(honest(names), rel=2**-14)


def test_speed_grows_faster_with_steps_than_length_does():
    small, large = _speeds(np.array([1, 256**0.75]), [1, 256], np.array([0.5, 0.5]), np.ones(2))
    assert large / small == pytest.approx(128)


def test_a_late_joiner_alone_travels_only_for_its_own_rounds():
    model = models(Path, [None] * 6 + [USUAL] * 4, dict.fromkeys("abx", FORWARD))
    assert (model("x")[0], model("ax")[0]) == pytest.approx((4, 10), abs=0.02)


@pytest.mark.parametrize(
    ("own", "conduct"),
    [
        ([USUAL] * 4, 1),
        ([None, MISSED, USUAL, USUAL], 1),
        ([USUAL] + [LEFT_OUT] * 3, 0.25),
        ([times(1.4)] * 4, 1),
        ([times(2.8)] * 4, 0.5),
        ([times(0.125)] * 4, 0.25),
        ([Verdict(1)] * 4, 1),
    ],
)
def test_conduct(own, conduct):
    assert valuation(Path, own).conduct() == {"a": 1, "b": 1, "x": conduct}


@pytest.mark.parametrize(
    ("own", "learning", "conduct"),
    [
        ([USUAL] * 40 + [times(4.6)] * 40, 40, 1),
        ([USUAL] * 40 + [times(4.6)] * 40, 80, 0.5),
        ([USUAL] * 10 + [times(4.6)] * 70, 2, 0.5),
        ([None] * 60 + [times(2.8)] * 20, 40, 0.5),
    ],
)
def test_length_counts_while_the_model_learns_and_in_a_members_first_rounds(own, learning, conduct):
    assert valuation(Path, own, learning).conduct()["x"] == pytest.approx(conduct, abs=1e-4)


@pytest.mark.parametrize(("curve", "rounds"), [([-200, -150, -106, -104, -100, -130], 3), ([5, 4, 5], 0), ([0, 9], 1)])
def test_learning_ends_with_nearly_all_of_the_greatest_gain(curve, rounds):
    assert learning_rounds(curve) == rounds


@given(
    st.lists(st.sampled_from([LEFT_OUT, MISSED, USUAL, times(0), times(0.004), times(6)]), max_size=30),
    st.integers(1, 33),
)
def test_coefficients_stay_within_the_bit_budget(own, repeats):
    for query in valuation(Path, [USUAL, *own * repeats]).queries():
        for row in query.rows:
            assert min(part.weight for part in row) >= 1
            assert fixed_point.COEFFICIENT_SUM * 0.75 < sum(part.weight for part in row) <= fixed_point.COEFFICIENT_SUM


def test_securesv_averages_summed_updates_and_takes_the_final_buffers():
    buffer = np.eye(14)[-1]
    updates = {"a": FORWARD + 9 * buffer, "b": ASIDE, "x": -ASIDE}
    model = models(SecureSV, [USUAL] * 4, updates, step=FORWARD / 3 + buffer)
    assert model("ab") == pytest.approx(2 * FORWARD + 2 * ASIDE + 4 * buffer)


def test_securesv_drops_rounds_whose_weights_are_rare():
    rounds = valuation(SecureSV, [USUAL, LEFT_OUT, USUAL, Verdict(4), USUAL, LEFT_OUT]).rounds
    assert [round.number for round in rounds] == [1, 3, 5]
