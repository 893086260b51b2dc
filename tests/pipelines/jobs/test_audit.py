import pytest

from odqs import InputError
from odqs_pipelines import audit, export
from tests.stage import simulated_run

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("embedded_ray")]

SAMPLED = {"score.method": "fixed", "dialogue.turns": 1, "select": None}
PAPERS_RULE = {"pairs.min_confidence": 0, "pairs.min_margin": 0, "pairs.must_beat_baseline": False}


def test_real_pairs_hold_and_owe_their_gain_to_the_teacher(tmp_path):
    run = simulated_run(tmp_path, SAMPLED | {"dialogue.turns": 2}, tasks=70, spread=3, level=-3)
    found = audit(run, pairs=50).audit

    assert found.pairs == found.held + found.tied + found.flipped == 50
    assert found.holds.low > 0.8
    assert found.teacher_gain.low > 0.3
    assert found.gain_without_reply.low < 0 < found.gain_without_reply.high
    for page in ("README.md", "report.html"):
        assert "withheld" in (run / page).read_text()
    assert export(run, overrides={"pairs.rule": "best_vs_worst"}).audit is None


def test_pairs_made_of_noise_are_exposed(tmp_path):
    run = simulated_run(tmp_path, SAMPLED, tasks=120, spread=0)
    assert export(run, overrides=PAPERS_RULE).pairs > 200
    summary = audit(run)

    assert summary.audit.holds.low < 0.5 < summary.audit.holds.high
    assert summary.audit.replayed_margin.high < summary.audit.stored_margin.low
    assert any("from noise" in warning for warning in summary.warnings)


def test_audit_refuses_another_model_and_a_run_with_no_pairs(tmp_path):
    run = simulated_run(tmp_path, tasks=3, spread=0)
    with pytest.raises(InputError, match=r"cannot change student\.model"):
        audit(run, overrides={"student.model": "other"})
    with pytest.raises(InputError, match="no pairs"):
        audit(run)
