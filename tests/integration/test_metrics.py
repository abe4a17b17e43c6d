import math

import pytest

from runbell.emulator import Fault, Outcome
from tests.support.event_files import log, records
from tests.support.rig import JOB


def start(rig, job_id="one", outcome=None, **request):
    rig.emulator.script(outcome or Outcome("never"))
    rig.submit(job_id, JOB | {"output": f"gs://out/{job_id}"}, **request)


def curve(rig):
    return [point["value"] for point in rig.http.get("/v1/jobs/one/metrics").json["metrics"]["val_loss"]]


def test_a_tick_publishes_new_metrics_once_and_waits_for_a_half_written_record(rig):
    start(rig)
    data = records([3, 2, 1])
    log(rig, data[:-5])
    rig.tick(2)
    assert [(e["detail"], e["job"]["metrics"]) for e in rig.events(".metrics")] == [
        ({"step": 1}, {"val_loss": 2})
    ]
    log(rig, data[-5:])
    rig.tick()
    assert curve(rig) == [3, 2, 1]
    assert rig.tick()["changed"] == 0


def test_steps_repeated_after_a_restart_take_the_later_value(rig):
    start(rig)
    log(rig, records([3, 2, 9]))
    rig.tick()
    log(rig, records([1, 0.5], first=2), file="validation/events.out.tfevents.2")
    rig.tick()
    assert curve(rig) == [3, 2, 1, 0.5]


@pytest.mark.parametrize("end", ["succeeded", "failed"])
def test_the_last_metrics_are_in_the_terminal_event(rig, end):
    start(rig, outcome=Outcome(end))
    log(rig, records([3, 2]))
    rig.tick()
    assert rig.events(f".{end}")[0]["job"]["metrics"] == {"val_loss": 2}


@pytest.mark.parametrize("fault", [Fault("storage", 403, times=None), Fault("storage", hang=30, times=None)])
def test_storage_that_fails_does_not_hold_back_the_ending(rig, fault):
    rig.configure(call_timeout=0.3)
    start(rig, outcome=Outcome())
    rig.emulator.fail(fault)
    rig.tick()
    assert rig.types()[-1] == "succeeded"


@pytest.mark.parametrize(
    ("values", "ending"),
    [
        ([3, 2, 2.5, 2.5], ("stopped", "plateau")),
        ([3, 0.01], ("stopped", "target")),
        ([3, math.nan], ("failed", "diverged")),
        ([3, 2, 2.5], ("running", None)),
    ],
)
def test_early_stopping_ends_the_remote_job(rig, values, ending):
    start(rig, early_stopping={"metric": "val_loss", "patience": 2, "target": 0.05})
    log(rig, records(values))
    rig.tick(2)
    assert rig.ending() == ending
    assert rig.remote_states() == ["RUNNING" if ending[1] is None else "CANCELLED"]
    assert rig.job()["metrics"]["val_loss"] == (
        "NaN" if ending[1] == "diverged" else pytest.approx(values[-1])
    )


def test_a_rule_added_later_judges_what_was_already_read(rig):
    start(rig)
    log(rig, records([1, 2, 3]))
    rig.tick()
    rig.http.patch("/v1/jobs/one", json={"early_stopping": {"metric": "val_loss", "patience": 2}})
    rig.tick(2)
    assert rig.ending() == ("stopped", "plateau")


def test_a_rule_needs_an_output_directory(rig):
    rig.submit()
    assert rig.http.patch("/v1/jobs/one", json={"early_stopping": {"metric": "loss"}}).status_code == 400


def test_an_earlier_jobs_files_in_the_same_directory_are_ignored(rig):
    log(rig, records([1, 2, 3, 4]), file="validation/events.out.tfevents.0")
    rig.clock.now += 600
    start(rig, early_stopping={"metric": "val_loss", "patience": 2})
    log(rig, records([5]))
    rig.tick(2)
    assert (rig.job()["state"], curve(rig)) == ("running", [5])


def test_a_rule_that_cannot_read_its_metrics_shows_in_health(rig):
    start(rig, early_stopping={"metric": "val_loss", "patience": 2})
    rig.emulator.fail(Fault("storage", 403, times=None))
    rig.tick()
    assert "one cannot be stopped early" in rig.http.get("/v1/health").text


def test_a_person_can_stop_a_job(rig):
    start(rig, outcome=Outcome("never", logs=["epoch 1"]))
    rig.tick()
    assert rig.post("jobs/one/stop").json["state"] == "cancelling"
    rig.tick()
    assert (rig.ending(), rig.job()["log_tail"]) == (("stopped", "requested"), [])


def test_many_growing_files_do_not_shut_out_the_one_that_decides(rig):
    start(rig, early_stopping={"metric": "val_loss", "patience": 2})
    for epoch in range(4):
        for n in range(20):
            log(rig, records([1], epoch), file=f"train/events.out.tfevents.{n}")
        rig.clock.now += 1
        log(rig, records([epoch], epoch))
        rig.tick()
    assert rig.ending() == ("stopped", "plateau")


def test_a_secret_in_a_metrics_name_is_masked(rig):
    rig.emulator.script(Outcome("never"))
    rig.submit(job=JOB | {"output": "gs://out/one", "env": {"API_KEY": "loss"}})
    for step in range(2):
        log(rig, records([1], step))
        rig.tick()
    assert {
        name: len(points) for name, points in rig.http.get("/v1/jobs/one/metrics").json["metrics"].items()
    } == {"val_***": 2}
