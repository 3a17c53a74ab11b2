"""What follows a crash or a GPU fault."""

from contextlib import closing

import pytest

from dicomnode.cohort import workers
from dicomnode.processing.model_process import AnalysisLostError, ModelProcess
from dicomnode.processing.retries import with_retries
from dicomnode.settings.model import Settings
from tests.support.in_process import toy_installed
from tests.support.model_tasks import fail_on_the_gpu, run_networks


def test_two_lost_tries_are_followed_by_one_refusal():
    asked = []

    def attempt(refuse_with):
        asked.append(refuse_with)
        if refuse_with is None:
            raise AnalysisLostError(f"crash {len(asked)}")
        return "report"

    assert with_retries(attempt, "Study 1") == "report"
    assert asked == [None, None, "crash 2"]


def test_other_faults_are_tried_again_only_when_named():
    asked = []

    def attempt(refuse_with):
        asked.append(refuse_with)
        raise KeyError("lost")

    with pytest.raises(KeyError):
        with_retries(attempt, "Study 1")
    assert len(asked) == 1
    with pytest.raises(AnalysisLostError, match="lost"):
        with_retries(attempt, "Study 1", also_after=(KeyError,))
    assert len(asked) == 1 + 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "failures", "outcome", "processes"),
    [
        ("auto", 1, ("auto", None), 2),
        ("auto", 9, ("cpu", None), 3),
        ("cuda", 9, ("cuda", "the GPU failed"), 4),
    ],
)
def test_each_try_after_a_gpu_fault_gets_a_new_process(tmp_path, device, failures, outcome, processes):
    record = tmp_path / "processes"
    with toy_installed(), closing(ModelProcess(Settings(pipeline="toy", device=device))) as models:
        assert with_retries(lambda cause: models.call(fail_on_the_gpu, cause, record, failures), "Study 1") == outcome
    assert len(set(record.read_text().split())) == processes


@pytest.mark.parametrize(
    ("jobs", "fitting", "count"), [(None, None, 8), (None, 2, 2), (12, None, 12), (6, 2, 2), (1, 4, 1)]
)
def test_a_cohort_starts_no_more_processes_than_the_gpu_holds(monkeypatch, jobs, fitting, count):
    monkeypatch.setattr(workers, "usable_cores", lambda: 32)
    monkeypatch.setattr(workers, "processes_that_fit", lambda device: fitting)
    assert workers.process_count(Settings(), jobs) == count


@pytest.mark.slow
def test_the_default_limit_ends_a_hang_but_not_a_slow_model_and_a_stated_limit_ends_both():
    stated = Settings(pipeline="toy", analysis_timeout_s=3)
    default = Settings.model_construct({"pipeline"}, **dict(stated))
    with toy_installed(), closing(ModelProcess(default)) as models:
        assert models.call(run_networks, 5, then_hang=False) == "finished"
        with pytest.raises(AnalysisLostError, match="longer than 3 s"):
            models.call(run_networks, 0.1, then_hang=True)
    with toy_installed(), closing(ModelProcess(stated)) as models, pytest.raises(AnalysisLostError, match="longer"):
        models.call(run_networks, 60, then_hang=False)
