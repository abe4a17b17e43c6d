import json

import pytest

from runbell.emulator import Fault, Outcome

FOREVER = Outcome("never")


def elsewhere(rig, name, outcome=FOREVER, location="us-central1", project="acme-ml", **labels):
    rig.emulator.script(outcome, name=name)
    container = {"imageUri": "example/a", "env": [{"name": "API_KEY", "value": "s3cr3t-value"}]}
    pool = {"machineSpec": {"machineType": "n1-standard-8"}, "replicaCount": 1, "containerSpec": container}
    body = {"displayName": name, "labels": labels, "jobSpec": {"workerPoolSpecs": [pool]}}
    return rig.emulator.add(project, location, body)["name"]


def watch(rig, name="all", **body):
    response = rig.http.put(f"/v1/watches/{name}", json=body)
    assert response.status_code in (200, 201), response.text
    return response.json


def states(rig):
    jobs = rig.http.get("/v1/jobs?page_size=200").json["jobs"]
    assert len({job["name"] for job in jobs}) == len(jobs)
    return {job["name"]: job["state"] for job in jobs if job["watched"]}


def test_unfinished_and_new_jobs_are_followed_but_old_ones_and_our_own_are_not(rig):
    elsewhere(rig, "old", Outcome())
    elsewhere(rig, "ends-soon", Outcome(running=620))
    rig.clock.now += 590
    elsewhere(rig, "just-ended", Outcome())
    rig.clock.now += 10
    assert len(watch(rig)["jobs"]) == 1
    elsewhere(rig, "quick", Outcome("failed"))
    elsewhere(rig, "far", location="us-east4")
    rig.submit("own")
    rig.tick(15)
    assert states(rig) == {"ends-soon": "succeeded", "quick": "failed"}
    assert len([m for m in rig.messages() if m["attributes"]["terminal"] == "true"]) == 3


def test_a_watched_failure_is_diagnosed_with_its_secrets_masked(rig):
    watch(rig)
    logs = ["Traceback (most recent call last):", '  File "t.py", line 1', "ValueError: s3cr3t-value"]
    elsewhere(rig, "crash", Outcome("failed", running=100, logs=logs))
    rig.tick(2)
    job = rig.events(".failed")[0]["job"]
    assert (job["message"], job["attempts"][0]["machine"]) == (
        "Exited with status 1: ValueError: ***",
        "n1-standard-8",
    )
    assert "s3cr3t" not in json.dumps(rig.events())


def test_overlapping_watches_share_one_record_and_all_are_told(rig):
    rig.configure(
        channels={n: {"kind": "slack", "url": "https://chat.example/x", "default": n == "a"} for n in "ab"}
    )
    watch(rig, "team", labels={"team": "x"}, notify=["b"], warn={"run": "1m"})
    watch(rig, "gpu", labels={"gpu": "yes"})
    elsewhere(rig, "both", team="x", gpu="yes")
    elsewhere(rig, "neither", team="y")
    rig.tick(3)
    assert states(rig) == {"both": "running"}
    [warning] = rig.events(".warning")
    assert sorted(warning["job"]["notify"]) == ["a", "b"]


def test_a_watch_never_retries_or_cancels(rig):
    watch(rig, warn={"run": "1m"})
    elsewhere(rig, "stockout", Outcome("stockout"))
    elsewhere(rig, "slow")
    rig.tick(10)
    assert states(rig) == {"stockout": "failed", "slow": "running"}
    assert rig.emulator.calls["create"] == rig.emulator.calls["cancel"] == 0


def test_jobs_that_came_and_went_in_an_outage_are_still_reported(rig):
    watch(rig)
    rig.tick()
    rig.emulator.fail(Fault("any", times=None))
    for n in range(3):
        elsewhere(rig, f"n{n}", Outcome())
        rig.tick(every=900)
    assert "Cannot watch" in rig.http.get("/v1/health").text
    rig.emulator.heal()
    rig.tick()
    assert states(rig) == dict.fromkeys(["n0", "n1", "n2"], "succeeded")


def test_a_job_that_shows_up_late_in_lists_is_not_missed(rig):
    watch(rig)
    rig.emulator.list_lag = 100
    for n in range(25):
        elsewhere(rig, f"n{n}", Outcome())
        rig.tick()
    rig.tick(2)
    assert len(states(rig)) == 25


@pytest.mark.parametrize("by_number", [True, False])
def test_one_job_can_be_watched_by_its_name(rig, by_number):
    name = elsewhere(rig, "mine", Outcome(running=100), location="us-east4")
    elsewhere(rig, "other", location="us-east4")
    [job_id] = watch(rig, remote_name=name if by_number else f"projects/acme-ml/{name.split('/', 2)[2]}")[
        "jobs"
    ]
    rig.tick(2)
    assert states(rig) == {"mine": "succeeded"}
    assert rig.post(f"jobs/{job_id}/rerun").status_code == 409


def test_a_job_of_another_project_cannot_be_watched(rig):
    name = elsewhere(rig, "theirs", project="other-ml")
    for remote_name, status in [(name, 404), (f"projects/other-ml/{name.split('/', 2)[2]}", 400)]:
        assert rig.http.put("/v1/watches/x", json={"remote_name": remote_name}).status_code == status
    assert rig.http.get("/v1/watches").json == {"watches": []}


def test_a_deleted_watch_picks_up_no_more_but_finishes_what_it_has(rig):
    elsewhere(rig, "first", Outcome(running=100))
    watch(rig)
    assert rig.http.delete("/v1/watches/all").status_code == 204
    elsewhere(rig, "second")
    rig.tick(2)
    assert states(rig) == {"first": "succeeded"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"limits": {"run": "1h"}}, "never cancels"),
        ({"location": "evil.example/"}, "not a region"),
        ({"project": "other-ml"}, "RUNBELL_OTHER_PROJECTS"),
        ({"kinds": ["submarine"]}, "not a kind"),
        ({"labels": {"a": '" OR "'}}, "not a label value"),
        ({"remote_name": "12345"}, "resource name"),
        ({"notify": ["nobody"]}, "not a channel"),
    ],
)
def test_a_bad_watch_is_refused(rig, body, said):
    response = rig.http.put("/v1/watches/x", json=body)
    assert response.status_code == 400 and said in response.json["detail"]
