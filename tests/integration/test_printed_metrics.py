"""Metrics that a job prints, from its log to its events."""

import sys

import pytest

from runbell.emulator import Fault, Outcome
from runbell.handlers.jobs.telemetry import printed_metrics
from runbell.handlers.records import job_records
from runbell.handlers.tick import poll
from tests.support.event_files import log, records
from tests.support.failure_logs import exited
from tests.support.rig import JOB
from tests.support.serving import until

RULE = {"metric": "val_loss", "patience": 2}
WITH_OUTPUT = JOB | {"output": "gs://out/one"}


def start(rig, job=JOB, count=None, **request):
    quotas = dict(rig.emulator.quotas)
    del rig.emulator.quotas["submissions"], rig.emulator.quotas["crud"]
    rig.emulator.script(Outcome("never", logs=[]))
    ids = [f"job-{n}" for n in range(count)] if count else ["one"]
    request = {"printed_metrics": ["loss", "val_loss"]} | request
    names = [rig.submit(job_id, job, **request)["remote_name"] for job_id in ids]
    rig.tick(2)
    rig.emulator.quotas.update(quotas)
    return names if count else names[0]


def say(rig, name, *lines, **how):
    for line in lines:
        rig.emulator.log(name, line, **how)


def curve(rig, name="loss", job_id="one"):
    points = rig.http.get(f"/v1/jobs/{job_id}/metrics").json["metrics"].get(name, [])
    return [(point["step"], point["value"]) for point in points]


def test_the_first_replicas_lines_become_metrics_and_each_counts_once(rig):
    name = start(rig)
    say(rig, name, "loss=3", "loading", "loss=2 val_loss=5")
    say(rig, name, "loss=99", replica="workerpool1-0")
    rig.tick(2)
    say(rig, name, "loss=1")
    rig.tick()
    assert curve(rig) == [(1, 3), (2, 2), (3, 1)]
    assert [event["job"]["metrics"]["loss"] for event in rig.events(".metrics")] == [2, 1]
    assert rig.tick()["changed"] == 0
    assert "val_loss" in rig.http.get("/jobs/one").text


def test_a_line_that_is_overtaken_on_its_way_to_the_log_keeps_its_place(rig):
    name = start(rig)
    say(rig, name, "loss=3", late=5)
    say(rig, name, "loss=2")
    rig.tick(every=1)
    rig.tick()
    assert curve(rig) == [(1, 3), (2, 2)]


def test_two_instances_that_read_the_same_lines_count_them_once(rig, monkeypatch):
    say(rig, start(rig), "loss=3", "loss=2")
    add = printed_metrics._add

    def overtaken(*args, **kwargs):
        monkeypatch.undo()
        job = job_records.require(rig.services, "one").job
        assert printed_metrics.catch_up(rig.services, [job], rig.clock.now + 9, last=False)
        add(*args, **kwargs)

    monkeypatch.setattr(printed_metrics, "_add", overtaken)
    rig.tick(2)
    assert curve(rig) == [(1, 3), (2, 2)] and rig.job()["metrics"] == {"loss": 2}


@pytest.mark.parametrize(
    ("values", "ending"), [([3, 4, 5], ("stopped", "plateau")), ([3, "nan"], ("failed", "diverged"))]
)
def test_early_stopping_needs_no_output_directory(rig, values, ending):
    say(rig, start(rig, early_stopping=RULE), *(f"val_loss: {value}" for value in values))
    rig.tick(4)
    assert rig.ending() == ending


def test_printed_metrics_stand_beside_event_files_and_win_a_shared_name(rig):
    name = start(rig, WITH_OUTPUT)
    log(rig, records([7, 6]))
    say(rig, name, "loss=1")
    rig.tick()
    assert rig.job()["metrics"] == {"loss": 1, "val_loss": 6}
    say(rig, name, "val_loss=2")
    rig.tick()
    assert curve(rig, "val_loss") == [(1, 2)]


def test_a_bucket_that_cannot_be_read_does_not_hold_back_a_printed_rule(rig):
    name = start(rig, WITH_OUTPUT, early_stopping=RULE)
    rig.emulator.fail(Fault("storage", 403, times=None))
    say(rig, name, "val_loss=1", "val_loss=2", "val_loss=3")
    rig.tick(4)
    assert rig.ending() == ("stopped", "plateau")


@pytest.mark.parametrize(("lines", "words"), [([], "printed none"), (["loss=1"], "reports only loss")])
def test_a_rule_whose_metric_is_never_printed_warns(rig, lines, words):
    say(rig, start(rig, early_stopping=RULE), *lines)
    rig.tick(2)
    assert rig.warnings() == []
    rig.tick(2, every=1800)
    assert rig.warnings() == ["metric"] and words in str(rig.events(".warning")[0]["detail"])


def test_a_new_attempt_starts_afresh(rig):
    name = start(rig, retry={"max_attempts": 2, "causes": ["user_code"]}, early_stopping=RULE)
    say(rig, name, "val_loss=1 loss=1", "val_loss=2")
    rig.emulator.set_state(name, "JOB_STATE_FAILED", exited(1, "workerpool0-0"))
    rig.tick(4)
    say(rig, rig.job()["remote_name"], "val_loss=9", "val_loss=8")
    rig.tick()
    assert (rig.job()["state"], rig.job()["metrics"]) == ("running", {"val_loss": 8})
    assert curve(rig, "val_loss") == [(1, 9), (2, 8)]


def test_a_success_waits_for_a_last_line_that_arrives_after_the_end(rig):
    name = start(rig)
    say(rig, name, "loss=2")
    say(rig, name, "loss=1", late=6)
    rig.emulator.set_state(name, "JOB_STATE_SUCCEEDED")
    poll.poll_remote(rig.services, name.rpartition("/")[2])
    rig.tick(every=1)
    rig.tick()
    assert [event["job"]["metrics"] for event in rig.events(".succeeded")] == [{"loss": 1}]
    assert curve(rig) == [(1, 2), (2, 1)] and rig.warnings() == []


def test_a_failure_has_its_metrics_and_does_not_wait(rig):
    name = start(rig)
    say(rig, name, "loss=2")
    rig.emulator.set_state(name, "JOB_STATE_FAILED", exited(1, "workerpool0-0"))
    rig.tick(every=1)
    assert rig.events(".failed")[0]["job"]["metrics"] == {"loss": 2}


def test_a_log_that_cannot_be_read_is_a_problem_and_delays_a_success_only_briefly(rig):
    name = start(rig)
    rig.emulator.fail(Fault("logs", 403, times=None))
    rig.tick()
    assert "Cannot read printed metrics" in rig.http.get("/v1/health").text
    rig.emulator.set_state(name, "JOB_STATE_SUCCEEDED")
    rig.tick(3)
    assert rig.job()["state"] == "succeeded" and rig.warnings() == ["metric"]


def test_jobs_that_flood_their_logs_do_not_starve_another_and_end_with_their_last_values(rig):
    *loud, quiet = start(rig, count=3, early_stopping=RULE)
    for name in loud:
        say(rig, name, *(f"loss={n}" for n in range(6000)))
        rig.clock.now += 1
    say(rig, quiet, "val_loss=1", "val_loss=2", "val_loss=3")
    rig.tick()
    assert rig.job("job-2")["state"] in ("cancelling", "stopped")
    assert rig.job("job-0")["metrics"]["loss"] < 5999
    for name in loud:
        rig.emulator.set_state(name, "JOB_STATE_SUCCEEDED")
    rig.tick()
    assert [event["job"]["metrics"] for event in rig.events(".succeeded")] == [{"loss": 5999}] * 2


def test_200_jobs_take_a_few_log_reads_a_tick_and_at_their_end(rig):
    names = start(rig, count=200)

    def reads(*lines, state=None):
        for name in names:
            say(rig, name, *lines)
            if state:
                rig.emulator.set_state(name, state)
        before = rig.emulator.calls["logs"]
        rig.tick()
        return rig.emulator.calls["logs"] - before

    assert reads("loss=9") == 3
    assert reads(*["loss=5"] * 10) == 6
    assert reads("loss=1", state="JOB_STATE_SUCCEEDED") == 3
    assert [event["job"]["metrics"] for event in rig.events(".succeeded")] == [{"loss": 1}] * 200
    assert len(curve(rig, job_id="job-199")) == 12


def test_a_real_program_on_the_image_local_has_its_metrics(rig):
    program = "for n in (1, 2): print(f'\\repoch={n} loss=9\\repoch={n} loss={1 / n}')"
    rig.submit(job={"image": "local", "command": [sys.executable, "-c", program]}, printed_metrics=["loss"])
    until(lambda: rig.remote_states() == ["SUCCEEDED"])
    rig.tick(2)
    assert rig.events(".succeeded")[0]["job"]["metrics"] == {"loss": 0.5}
    assert curve(rig) == [(1, 1), (2, 0.5)]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"printed_metrics": "loss, auc"}, "printed_metrics: is one text"),
        ({"printed_metrics": ["loss", "auc=(.*)"]}, "printed_metrics[1]: is not a printed name"),
        ({"printed_metrics": {"loss": "x"}}, "printed_metrics: "),
        ({"printed_metrics": [f"m{n}" for n in range(21)]}, "Keep to 20"),
        ({"printed_metrics": ["loss"], "early_stopping": RULE}, "name it in printed_metrics"),
    ],
)
def test_bad_names_are_refused(rig, keys, words):
    response = rig.post("jobs", job=JOB, **keys)
    assert response.status_code == 400 and words in response.text


def test_an_update_may_add_a_rule_on_a_printed_metric_only(rig):
    start(rig)
    refused = rig.http.patch("/v1/jobs/one", json={"early_stopping": {"metric": "auc"}})
    assert refused.status_code == 400 and "one of: loss, val_loss" in refused.text
    assert rig.http.patch("/v1/jobs/one", json={"early_stopping": RULE}).status_code == 200


def test_a_damaged_stored_request_hides_names_but_leaves_early_stopping_on(rig, monkeypatch):
    start(rig, WITH_OUTPUT, printed_metrics=[], early_stopping=RULE)
    blob = rig.services.store.blob
    monkeypatch.setattr(
        rig.services.store, "blob", lambda kind, key: b"?" if kind == "jobs" else blob(kind, key)
    )
    log(rig, records([1, 2, 3]))
    log(rig, records([5]), file="train/events.out.tfevents.1")
    rig.tick(3)
    assert rig.ending() == ("stopped", "plateau")
    assert rig.job()["metrics"] == {"val_loss": 3, "***": 5}
