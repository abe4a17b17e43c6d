"""The fixtures that users get."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import runbell
from tests.support.chat import Chat
from tests.support.rig import JOB


def kinds(local):
    return [event["type"].rpartition(".")[2] for event in local.events]


def test_the_example_passes_and_ignores_the_developers_own_settings(tmp_path):
    example = Path(__file__).parents[2] / "examples/test_subscribe.py"
    (tmp_path / "pytest.ini").touch()
    env = os.environ | {"RUNBELL_CHANNELS": "not even JSON", "RUNBELL_LOCATION": "europe-west4"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-c",
        tmp_path / "pytest.ini",
        "-p",
        "no:cacheprovider",
        example,
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert "3 passed" in done.stdout, done.stdout + done.stderr


def test_nothing_happens_until_the_clock_is_moved(local_runbell):
    local_runbell.script(queued="2m", running="1h")
    job = runbell.Client().submit({"job": JOB})
    start = local_runbell.now
    for span, state in [(0, "queued"), ("2m", "running"), ("1d", "succeeded")]:
        local_runbell.advance(span)
        assert local_runbell.client.get(job["id"])["state"] == state
    assert (local_runbell.now - start).total_seconds() == 86520


def test_a_job_can_be_scripted_to_leave_its_accelerators_idle(local_runbell):
    local_runbell.script(running="1d", idle_after="20m")
    job = local_runbell.client.submit({"job": JOB | {"accelerator": "T4:1"}, "limits": {"idle": "10m"}})
    for span, cause in [("30m", None), ("10m", "idle")]:
        local_runbell.advance(span)
        assert local_runbell.client.get(job["id"])["cause"] == cause


def test_a_week_of_nightly_runs(local_runbell):
    local_runbell.client.apply_schedule({"name": "nightly", "cron": "0 2 * * *", "request": {"job": JOB}})
    local_runbell.advance("7d")
    assert kinds(local_runbell).count("succeeded") == 7


def test_an_event_comes_again_until_it_is_acknowledged(local_runbell):
    seen = []

    def second_time_lucky(message):
        message.ack() if message.attributes["ce-id"] in seen else message.nack()
        seen.append(message.attributes["ce-id"])

    local_runbell.subscribe(second_time_lucky)
    local_runbell.publish("not a request")
    local_runbell.advance("5m")
    assert seen == [local_runbell.events[0]["id"]] * 2


def test_a_subscribers_exception_reaches_the_test(local_runbell):
    local_runbell.subscribe(lambda message: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        local_runbell.publish({"job": JOB})


def test_outages_in_two_regions_end_separately(local_runbell):
    for location in ("us-central1", "us-east4"):
        local_runbell.publish({"id": location, "location": location, "job": JOB})
    with local_runbell.outage(location="us-east4"):
        with local_runbell.outage(location="us-central1"):
            local_runbell.advance()
        local_runbell.advance()
        assert [job["id"] for job in local_runbell.client.list(state="succeeded")] == ["us-central1"]


def test_a_marker_gives_settings_such_as_channels(request):
    with Chat() as chat:
        request.applymarker(pytest.mark.runbell(channels={"team": chat.channel("slack")}))
        local = request.getfixturevalue("local_runbell")
        local.publish({"name": "churn", "job": JOB})
        local.advance()
    assert "churn succeeded" in chat.posts["slack"][0]["text"]


def test_the_default_staging_bucket_serves_every_region(local_runbell):
    for location in ("us-central1", "us-east4"):
        local_runbell.publish({"location": location, "job": JOB})
    local_runbell.advance()
    assert kinds(local_runbell).count("succeeded") == 2


def test_a_spot_job_that_is_preempted_between_two_ticks_is_reported_so(local_runbell):
    local_runbell.script("preempted")
    local_runbell.publish({"job": JOB | {"strategy": "spot"}})
    local_runbell.advance()
    assert local_runbell.events[-1]["job"]["cause"] == "preempted"


def test_an_upload_sets_a_schedule_off_with_the_last_object(local_runbell):
    request = {"job": {"image": "example/train"}, "params": {"data": "${RUNBELL_OBJECT}"}}
    local_runbell.client.apply_schedule(
        {"name": "churn", "on_upload": {"prefix": "gs://acme"}, "request": request}
    )
    for name in "ba":
        local_runbell.upload(f"gs://acme/{name}.csv", "1,2")
    local_runbell.advance("5m")
    [ended] = [event for event in local_runbell.events if event["type"] == "runbell.job.succeeded"]
    assert ended["job"]["params"] == {"data": "gs://acme/a.csv"}


def test_an_upload_can_be_taken_through_a_whole_chain(local_runbell):
    promote = {"alias": "production", "metric": "auc", "goal": "max"}
    request = {
        "job": JOB,
        "printed_metrics": ["auc"],
        "register": {"model": "churn", "serving_image": "example/serve:1", "promote": promote},
        "then": {"job": JOB | {"args": ["${RUNBELL_MODEL}"]}},
    }
    client = local_runbell.client
    client.apply_schedule({"name": "churn", "on_upload": {"prefix": "gs://data/churn/"}, "request": request})
    local_runbell.script(logs=["auc=0.9"], name="churn")
    local_runbell.script("failed", name="churn-step2")
    local_runbell.upload("gs://data/churn/rows.csv")
    local_runbell.advance("10m")
    last = client.wait(client.get_schedule("churn")["last_run"]["job_id"], chain=True, timeout=0)
    assert (last["state"], client.get(last["previous"])["model"]["promoted"]) == ("failed", True)
    assert kinds(local_runbell).count("registered") == 1
