import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from distgnn.training.folder.event_log import EventLog
from distgnn.training.folder.stages import STAGES, bottleneck, describe


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((90, 0, 1, 80, 2), "compute"),
        ((90, 10, 70, 20, 2), "sample"),
        ((10, 90, 70, 20, 2), "fetch"),
        ((0, 0, 70, 20, 2), "wait"),
        ((9, 0, 1, 20, 30), "sync"),
        ((0, 0, 0, 0, 0), None),
    ],
)
def test_background_work_is_the_bottleneck_only_when_trainers_wait_for_it(times, expected):
    assert bottleneck(dict(zip(STAGES, times, strict=True))) == expected


def test_the_display_gives_each_stage_in_milliseconds():
    text = describe({"sample": 0.022, "wait": 0.0004, "compute": 1.31, "sync": 0.0021})
    assert text == "sample 22, fetch 0.0, wait 0.4, compute 1,310, sync 2.1 ms; bottleneck: compute"


def test_tensorboard_reads_each_step_once_after_a_resume(tmp_path):
    for start, end, loss in ((0, 5, 1.5), (3, 6, 2.5)):
        log = EventLog(tmp_path / "board", start)
        for step in range(start + 1, end + 1):
            log.scalars(step, {"loss": loss, "valid/auroc": 0.5})
        log.close()
    events = EventAccumulator(str(tmp_path / "board")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == list(enumerate([1.5] * 3 + [2.5] * 3, 1))
