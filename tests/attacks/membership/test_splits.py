import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cohortveil.attacks.membership.splits import halves, models_for_runs, references_for
from cohortveil.attacks.settings import AttackSettings


@given(runs=st.integers(1, 9), wanted=st.none() | st.integers(2, 9), patients=st.integers(2, 50))
def test_every_patient_has_references_with_and_without_them(runs, wanted, patients):
    models = models_for_runs(runs, AttackSettings(reference_models=wanted))
    members = halves(patients, models, seed=runs)
    assert (abs(2 * members.sum(axis=1) - patients) <= 1).all()
    for run in range(runs):
        references = members[references_for(run, models)]
        assert len(references) >= (wanted or 4)
        assert references.any(axis=0).all()
        assert not references.all(axis=0).any()


def test_a_runs_references_are_independent_of_it():
    members = halves(20_000, 7, seed=0)
    correlations = np.corrcoef(members)
    for run in range(7):
        assert abs(correlations[run, references_for(run, 7)]).max() < 0.03


def test_more_models_leave_the_first_ones_alone():
    assert (halves(100, 8, seed=3)[:3] == halves(100, 3, seed=3)).all()
