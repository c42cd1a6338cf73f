"""Stored reasons have their codes, whether or not the file holds those."""

import pickle

import jaxtp
from tests.references import DATA

STORED = DATA / "reasons-v1"


def test_a_stored_gap_and_a_stored_cell_have_the_codes_of_their_reasons():
    gap, (cell,) = jaxtp.load(STORED / "gap.npz"), jaxtp.load(STORED / "sweep").results
    for reason in (gap.reasons[0], gap.unresolved["marginal"][0], cell.figures["reasons"][0]):
        assert (reason.code, reason.remedies) == ("budget_spent", ("budget",))
    assert gap.unresolved["joint_upper"][0].code == "not_applicable"
    assert pickle.loads(pickle.dumps(gap)).reasons[0].code == "budget_spent"


def test_an_upgraded_gap_can_be_saved_again(tmp_path):
    gap = jaxtp.load(DATA / "results-v1" / "gap.npz")
    jaxtp.save(tmp_path / "gap.npz", gap)
    same = jaxtp.load(tmp_path / "gap.npz")
    assert same == gap and same.unresolved["sinkhorn_signed"][0].remedies == ("num_samples",)
