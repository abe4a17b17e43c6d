"""Tuning, batch prediction and pipelines go through the same lifecycle as custom jobs."""

import pytest

from runbell.emulator import Fault, Outcome
from tests.support.bodies import BODIES, POOL

each_kind = pytest.mark.parametrize("kind", ["tuning", "batch", "pipeline"])


@each_kind
def test_a_lost_reply_is_adopted_and_followed_to_its_end(rig, kind):
    rig.emulator.fail(Fault("create", after_effect=True))
    rig.submit(job=BODIES[kind])
    rig.tick(4)
    [event] = rig.events(".succeeded")
    assert (event["job"]["kind"], rig.remote_states()[0][-9:], len(rig.emulator.jobs())) == (
        kind,
        "SUCCEEDED",
        1,
    )
    assert event["job"]["links"]["console"].startswith("https://console.cloud.google.com/")


@each_kind
def test_it_can_be_cancelled(rig, kind):
    rig.emulator.script(Outcome("never"))
    rig.submit(job=BODIES[kind])
    rig.tick()
    rig.post("jobs/one/cancel")
    rig.tick()
    assert rig.types()[-3:] == ["running", "cancelling", "cancelled"]


@each_kind
def test_one_started_elsewhere_can_be_watched(rig, kind):
    rig.http.put("/v1/watches/all", json={})
    rig.emulator.script(Outcome("quota"))
    rig.emulator.add("acme-ml", "us-central1", BODIES[kind] | {"displayName": "theirs"}, kind=kind)
    rig.tick()
    [event] = rig.events(".failed")
    assert (event["job"]["kind"], event["job"]["cause"], event["job"]["watched"]) == (kind, "quota", True)


@pytest.mark.parametrize(("goal", "pick"), [("MINIMIZE", min), ("MAXIMIZE", max)])
def test_the_best_trial_is_in_the_terminal_event(rig, goal, pick):
    study = BODIES["tuning"]["studySpec"] | {"metrics": [{"metricId": "loss", "goal": goal}]}
    rig.submit(job=BODIES["tuning"] | {"studySpec": study})
    rig.tick()
    trials = rig.emulator.jobs()[0]["trials"]
    best = pick(trials, key=lambda trial: trial["finalMeasurement"]["metrics"][0]["value"])
    assert len(trials) == 3
    assert rig.events(".succeeded")[0]["job"]["best_trial"] == {
        "id": best["id"],
        "parameters": {"lr": best["parameters"][0]["value"]},
        "metrics": {"loss": best["finalMeasurement"]["metrics"][0]["value"]},
    }


def test_a_secret_in_the_best_trial_is_masked(rig):
    choice = {"parameterId": "source", "categoricalValueSpec": {"values": ["https://u:s3cr3t-value@h/x"]}}
    container = {"imageUri": "example/a", "env": [{"name": "DB_PASSWORD", "value": "s3cr3t-value"}]}
    job = BODIES["tuning"] | {"trialJobSpec": {"workerPoolSpecs": [POOL | {"containerSpec": container}]}}
    rig.submit(job=job | {"studySpec": job["studySpec"] | {"parameters": [choice]}})
    rig.tick()
    assert rig.job()["best_trial"]["parameters"] == {"source": "https://u:***@h/x"}
