import json
import logging
import math
import shlex
import sys

import pytest

from runbell.emulator import Fault, Outcome
from tests.support.rig import JOB
from tests.support.serving import until

FOREVER = Outcome("never", logs=[])
QUEUED = Outcome("never", queued=math.inf)
BARS = [f"{n // 5}%|████      | {n}/500 [00:01<00:02, 9.1it/s]" for n in range(500)]
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    fit()"]


def test_a_lost_reply_adopts_the_new_job_and_not_an_older_attempt(rig):
    rig.emulator.script(Outcome("succeeded"))
    rig.emulator.script(Outcome("internal"), times=1)
    rig.submit(retry={"max_attempts": 2})
    rig.emulator.fail(Fault("create", reset=True, after_effect=True))
    rig.tick(6)
    assert rig.remote_states() == ["FAILED", "SUCCEEDED"]
    assert [a["remote_name"] for a in rig.job()["attempts"]] == [job["name"] for job in rig.emulator.jobs()]
    assert rig.ending() == ("succeeded", None)


@pytest.mark.parametrize(
    ("lag", "states", "warnings"), [(140, ["RUNNING"], []), (400, ["CANCELLED", "RUNNING"], ["twin"])]
)
def test_only_a_job_that_stays_invisible_past_the_lease_gets_a_twin(rig, lag, states, warnings):
    rig.emulator.script(FOREVER)
    rig.emulator.list_lag = lag
    rig.emulator.fail(Fault("create", after_effect=True))
    rig.submit()
    rig.tick(10)
    assert (rig.remote_states(), rig.warnings(), rig.job()["state"]) == (states, warnings, "running")


def test_a_twin_is_still_cancelled_after_the_job_has_ended(rig):
    rig.emulator.script(FOREVER, times=1)
    rig.emulator.list_lag = 1800
    rig.emulator.fail(Fault("create", after_effect=True))
    rig.submit()
    rig.tick(6)
    assert rig.ending() == ("succeeded", None)
    assert rig.tick(7, every=600)["jobs"] == 0
    assert rig.remote_states() == ["CANCELLED", "SUCCEEDED"]


def test_a_copy_made_in_the_console_is_left_alone(rig):
    rig.emulator.script(FOREVER)
    rig.emulator.fail(Fault("create", after_effect=True))
    rig.submit()
    [original] = rig.emulator.jobs()
    rig.clock.now += 5
    rig.emulator.add("acme-ml", "us-central1", {k: original[k] for k in ("displayName", "jobSpec", "labels")})
    rig.tick(5)
    assert rig.job()["remote_name"] == original["name"]
    assert rig.remote_states() == ["RUNNING", "RUNNING"]


def test_creates_that_never_work_end_after_a_bounded_number(rig):
    rig.emulator.fail(Fault("create", times=None))
    rig.submit()
    rig.tick(25)
    assert (rig.ending(), rig.emulator.calls["create"]) == (("failed", "internal"), 5)


def test_a_long_outage_warns_once_and_fails_nothing(rig):
    rig.submit(limits={"run": "5m", "queue": "5m"})
    for reset in (False, True):
        rig.emulator.fail(Fault("any", reset=reset, times=None))
        rig.tick(15)
        rig.emulator.heal()
    rig.tick()
    assert (rig.warnings(), rig.ending()) == (["unreachable"], ("succeeded", None))
    assert rig.emulator.calls["cancel"] == 0


@pytest.mark.parametrize("call", ["create", "list"])
def test_one_stale_credential_goes_unnoticed(rig, call):
    rig.emulator.fail(Fault(call, 401))
    rig.submit()
    rig.tick(3)
    assert (rig.warnings(), rig.ending(), len(rig.job()["attempts"])) == ([], ("succeeded", None), 1)


def test_a_lasting_denial_names_the_permission_and_fails_nothing(rig):
    rig.submit()
    rig.emulator.fail(Fault("any", 403, "The caller does not have permission", times=None))
    rig.tick(10)
    [warning] = rig.events(".warning")
    assert "aiplatform.customJobs." in warning["detail"]["message"]
    assert rig.job()["state"] == "queued"


def test_a_burst_beside_many_running_jobs_all_starts_within_the_quotas(rig):
    rig.emulator.script(FOREVER)
    quotas = dict(rig.emulator.quotas)
    rig.emulator.quotas.clear()
    for n in range(500):
        rig.submit(f"old-{n}")
    rig.emulator.quotas.update(quotas)
    rig.tick()
    for n in range(200):
        rig.submit(f"new-{n}")
        rig.clock.now += 0.01
    assert len(rig.emulator.jobs()) == 560
    rig.tick(4, every=61)
    assert rig.remote_states() == ["RUNNING"] * 700
    assert {
        (job["state"], len(job["attempts"])) for job in map(rig.job, (f"new-{n}" for n in range(200)))
    } == {("running", 1)}
    assert rig.warnings() == []


def test_a_lasting_accelerator_quota_ends_as_quota_naming_the_metric(rig):
    rig.emulator.fail(Fault.accelerator_quota())
    assert rig.submit(retry={"max_attempts": 4})["state"] == "retrying"
    creates = [rig.tick() and rig.emulator.calls["create"] for _ in range(8)]
    assert creates == [2, 2, 3, 3, 3, 3, 4, 4]
    assert rig.ending() == ("failed", "quota")
    assert "custom_model_training_" in rig.job()["message"]


def test_a_stockout_moves_through_the_fallbacks_at_once(rig):
    rig.configure(staging_bucket="staging")
    rig.emulator.script(Outcome("stockout"), times=2)
    fallbacks = [
        {"location": "us-east4", "output": "gs://east/out"},
        {"machine": "a2-highgpu-1g", "accelerator": "NVIDIA_TESLA_A100:1", "strategy": "STANDARD"},
    ]
    job = JOB | {"machine": "g2-standard-8", "accelerator": "NVIDIA_L4:1", "strategy": "SPOT"}
    rig.submit(job=job, retry={"fallbacks": fallbacks})
    rig.tick(3)
    assert [(a["location"], a["accelerator"], a["cause"]) for a in rig.job()["attempts"]] == [
        ("us-central1", "NVIDIA_L4:1", "stockout"),
        ("us-east4", "NVIDIA_L4:1", "stockout"),
        ("us-central1", "NVIDIA_TESLA_A100:1", None),
    ]
    specs = [job["jobSpec"] for job in rig.emulator.jobs()]
    home = "gs://staging/runbell/one"
    assert [spec["baseOutputDirectory"]["outputUriPrefix"] for spec in specs] == [home, "gs://east/out", home]
    assert [spec["scheduling"]["strategy"] for spec in specs] == ["SPOT", "SPOT", "STANDARD"]
    assert {"name": "RUNBELL_ATTEMPT", "value": "3"} in specs[2]["workerPoolSpecs"][0]["containerSpec"]["env"]
    assert rig.types() == ["accepted", "queued", "retrying", "queued", "retrying", "queued", "succeeded"]


def test_time_in_the_queue_does_not_count_against_the_run_limit(rig):
    rig.emulator.script(QUEUED)
    rig.submit(warn={"queue": "30m"}, limits={"run": "1h"})
    rig.tick(18, every=600)
    assert (rig.warnings(), rig.job()["state"], rig.emulator.calls["cancel"]) == (["queue"], "queued", 0)


@pytest.mark.parametrize(
    ("outcome", "code", "cause"),
    [(QUEUED, "queue", "queue_timeout"), (FOREVER, "run", "run_timeout"), (FOREVER, "silence", "silent")],
)
def test_a_threshold_warns_once_and_its_limit_cancels(rig, outcome, code, cause):
    rig.emulator.script(outcome)
    rig.submit(warn={code: "5m"}, limits={code: "10m"})
    rig.tick(9)
    assert (rig.warnings(), rig.emulator.calls["cancel"]) == ([code], 0)
    rig.tick(3)
    assert (rig.warnings(), rig.ending(), rig.remote_states()) == ([code], ("failed", cause), ["CANCELLED"])


def test_a_cancel_suppresses_the_retry_that_a_limit_would_bring(rig):
    rig.emulator.script(QUEUED)
    for job_id in ("one", "two"):
        rig.submit(job_id, limits={"queue": "1m"}, retry={"fallbacks": [{"location": "us-east4"}]})
    rig.tick()
    rig.post("jobs/one/cancel")
    rig.tick()
    assert (rig.ending(), len(rig.job()["attempts"])) == (("failed", "queue_timeout"), 1)
    assert rig.job("two")["location"] == "us-east4"


def test_silence_is_judged_only_on_a_read_that_worked(rig):
    rig.emulator.script(FOREVER)
    chatty = rig.submit("one", limits={"silence": "3m"})["remote_name"]
    rig.submit("two", limits={"silence": "3m"})
    rig.emulator.fail(Fault("logs", times=None))
    rig.tick(10)
    assert rig.emulator.calls["cancel"] == 0
    rig.emulator.heal()
    for _ in range(6):
        for _ in range(1100):
            rig.emulator.log(chatty, "step")
        rig.tick()
    assert (rig.ending("one"), rig.ending("two")) == (("running", None), ("failed", "silent"))


def test_limits_can_be_changed_on_a_live_job(rig):
    rig.emulator.script(FOREVER)
    rig.submit(limits={"run": "5m"})
    assert rig.http.patch("/v1/jobs/one", json={"limits": {"run": "1h"}}).json["limits"] == {"run": 3600}
    rig.tick(10)
    assert rig.job()["state"] == "running"
    rig.http.patch("/v1/jobs/one", json={"limits": {"run": 60}})
    rig.tick(2)
    assert rig.ending() == ("failed", "run_timeout")
    assert rig.http.patch("/v1/jobs/one", json={"limits": None}).status_code == 409


def test_a_crash_after_progress_bars_shows_the_exception_and_is_not_retried(rig):
    rig.emulator.script(Outcome("failed", logs=["loading", *BARS, *TRACEBACK, "KeyError: 'label'"]))
    rig.submit(retry={"max_attempts": 3})
    rig.tick(3)
    job = rig.job()
    assert (job["cause"], job["exit_code"], len(job["attempts"])) == ("user_code", 1, 1)
    assert job["message"] == "Exited with status 1: KeyError: 'label'"
    assert job["log_tail"][-4:] == [*TRACEBACK, "KeyError: 'label'"]
    assert not any("it/s" in line for line in job["log_tail"])


@pytest.mark.parametrize(
    "fault", [None, Fault("create", 400, "Bad value s3cr3t-value."), Fault("create", 500, "s3cr3t-value")]
)
def test_neither_env_nor_a_secret_in_relayed_text_is_shown(rig, caplog, fault):
    caplog.set_level(logging.DEBUG, "runbell")
    rig.emulator.script(Outcome("failed", logs=[*TRACEBACK, "ValueError: bad key s3cr3t-value"]))
    if fault:
        rig.emulator.fail(fault)
    rig.submit(job=JOB | {"env": {"WANDB_API_KEY": "s3cr3t-value", "PLAIN": "plain-value"}})
    rig.tick(5)
    shown = json.dumps([rig.job(), rig.events(), rig.http.get("/v1/jobs/one/logs").json]) + caplog.text
    assert "***" in shown and "s3cr3t-value" not in shown and "plain-value" not in shown


def test_output_that_is_flushed_after_the_traceback_does_not_bury_it(rig, tmp_path):
    (tmp_path / "task.py").write_text("for n in range(100): print('step', n)\nraise MemoryError('no room')\n")
    program = (
        f"cd {shlex.quote(str(tmp_path))}; unset PYTHONUNBUFFERED; {shlex.quote(sys.executable)} -m task"
    )
    rig.submit(job={"image": "local", "command": ["sh", "-c", program]})
    until(lambda: rig.remote_states() == ["FAILED"])
    rig.tick()
    assert rig.ending() == ("failed", "out_of_memory")
    assert rig.job()["log_tail"][-1] == "MemoryError: no room"
