import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from runbell.emulator import Emulator, Fault, Outcome
from tests.support.emulator_rest import Rest, body, until


def test_a_job_comes_back_in_googles_wire_format(api):
    sent = body(labels={"cost_center": "x", "state": "3"}, spec={"scheduling": {"strategy": 4}})
    sent["jobSpec"]["workerPoolSpecs"][0]["machineSpec"]["accelerator_type"] = "NVIDIA_L4"
    job = api.post(sent).json()
    assert re.fullmatch(r"projects/\d{12}/locations/us-central1/customJobs/\d{19}", job["name"])
    assert (job["state"], job["createTime"]) == ("JOB_STATE_PENDING", "2027-01-15T08:00:00Z")
    assert job["jobSpec"]["scheduling"] == {"strategy": "SPOT"}
    assert job["jobSpec"]["workerPoolSpecs"][0]["replicaCount"] == "1"

    job = api.ok("GET", f"v1/{job['name']}", params={"$alt": "json;enum-encoding=int"})
    assert (job["state"], job["labels"]) == (2, sent["labels"])
    assert job["jobSpec"]["workerPoolSpecs"][0]["machineSpec"]["acceleratorType"] == 11


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (body(""), "display_name"),
        (body("x" * 129), "128"),
        (body(labels={"Team": "a"}), "Team"),
        (body(labels={"team": "a.b"}), "team"),
        (body(labels={"team": 1}), "string"),
        (body(machine="n1-huge"), 'Machine type "n1-huge" is not supported'),
        (body(imageUri=""), "imageUri"),
        (body(args=[1]), "args"),
        (body(spec={"workerPoolSpecs": []}), "worker_pool_specs"),
        (body(spec={"workerPoolSpecs": ["x"]}), "object"),
        (body(spec={"scheduling": {"timeout": "1h"}}), "timeout"),
        (body(spec={"scheduling": {"strategy": "CHEAP"}}), "CHEAP"),
        (body(env={"EMULATOR_OUTCOME": "boom"}), "stockout"),
        (body(env={"EMULATOR_SECONDS": "nan"}), "EMULATOR_SECONDS"),
        (body() | {"colour": "red"}, "colour"),
        ([], "Root element"),
    ],
)
def test_a_bad_job_is_refused_with_the_reason(emu, api, job, words):
    error = api.post(job).json()["error"]
    assert (error["code"], error["status"]) == (400, "INVALID_ARGUMENT")
    assert words in error["message"]
    assert emu.jobs() == []


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("", "cba"),
        ("labels.team=x", "ba"),
        ("labels.team:*", "ba"),
        ("NOT labels.team:*", "c"),
        ('state!="JOB_STATE_SUCCEEDED"', "cb"),
        ('NOT (state="JOB_STATE_SUCCEEDED" OR display_name="c")', "b"),
        ('state="JOB_STATE_SUCCEEDED" OR display_name="c"', "ca"),
        ("labels.team=x AND display_name=a OR display_name=c", "a"),
        ("(labels.team=x AND display_name=a) OR display_name=c", "ca"),
        ('create_time>"2027-01-15T09:00:00+01:00" AND create_time<="2027-01-15T08:00:01Z"', "b"),
        (r'display_name="a\" OR display_name=\"b"', ""),
    ],
)
def test_a_list_holds_what_the_filter_matches(emu, api, clock, wanted, names):
    emu.script(Outcome("never"))
    emu.script(Outcome(), name="a")
    for name, labels in [("a", {"team": "x"}), ("b", {"team": "x"}), ("c", None)]:
        api.create(name, labels=labels)
        clock.now += 1
    Rest(emu.url, location="us-east4").create("elsewhere", labels={"team": "x"})
    assert api.names(filter=wanted) == list(names)


@pytest.mark.parametrize(
    "wanted",
    [
        'update_time>"2027-01-01T00:00:00Z"',
        "name=x",
        "state>JOB_STATE_RUNNING",
        "state=RUNNING",
        "create_time>yesterday",
        "(labels.a=b",
        "labels.a=b)",
        "labels.a=b AND",
        'labels.a="b',
        pytest.param("(" * 5000, id="deep"),
    ],
)
def test_a_filter_that_vertex_does_not_offer_is_refused(api, wanted):
    assert api.list(filter=wanted).json()["error"]["message"].startswith("Invalid filter")


def test_pages_are_capped_and_stable_while_jobs_come_and_go(emu, api):
    made = [emu.add("acme", "us-central1", body(str(number)))["name"] for number in range(150)]
    first = api.list(pageSize=1000, readMask="name,state").json()
    assert first["customJobs"] == [{"name": name, "state": "JOB_STATE_PENDING"} for name in made[:49:-1]]
    api.create("newer")
    emu.remove(made[50])
    second = api.list(pageToken=first["nextPageToken"]).json()
    assert [job["name"] for job in second["customJobs"]] == made[49::-1]
    assert "nextPageToken" not in second
    assert api.list(pageToken=first["nextPageToken"], filter="labels.a=b").status_code == 400
    assert api.list(readMask="colour").status_code == 400


def test_a_lagging_list_misses_a_job_that_get_finds(emu, api, clock):
    emu.list_lag = 5
    name = api.create()
    assert (api.names(), api.state(name)) == ([], "PENDING")
    clock.now += 5
    assert api.names() == ["train"]


def test_an_unscripted_job_queues_runs_and_succeeds(api, clock):
    name = api.create()
    states = []
    for _ in range(5):
        states.append(api.state(name))
        clock.now += 1
    assert states == ["PENDING", "RUNNING", "RUNNING", "RUNNING", "SUCCEEDED"]
    assert "simulated" in api.lines(name)[0]


@pytest.mark.parametrize(
    ("end", "state", "words"),
    [
        ("failed", "FAILED", "exited with a non-zero status of 1. Termination reason:"),
        ("out_of_memory", "FAILED", "Replicas low on memory"),
        ("out_of_disk", "FAILED", "Replicas low on disk"),
        ("stockout", "FAILED", "Resources are insufficient in region: us-central1"),
        ("preempted", "FAILED", "STOCKOUT"),
        ("internal", "FAILED", "Internal error occurred for the current attempt"),
        ("quota", "FAILED", "exceed quota limits"),
        ("permission", "FAILED", "does not have permission to access Artifact Registry"),
        ("cancelled", "CANCELLED", "CANCELED"),
        ("expired", "EXPIRED", None),
        ("partial", "PARTIALLY_SUCCEEDED", None),
        ("never", "RUNNING", None),
    ],
)
def test_a_jobs_own_environment_chooses_its_ending(api, end, state, words):
    name = api.create(env={"EMULATOR_OUTCOME": end, "EMULATOR_SECONDS": "0"})
    assert api.state(name) == state
    job = api.get(name)
    assert words in job["error"]["message"] if words else "error" not in job


def test_the_latest_matching_script_wins_until_it_is_used_up(emu, api):
    emu.script(Outcome(queued=math.inf))
    emu.script(Outcome("stockout"), location="us-central1", times=1)
    emu.script(Outcome(), location="us-east4")
    assert [api.state(api.create()) for _ in range(2)] == ["FAILED", "PENDING"]


def test_a_bare_failure_has_no_start_logs_or_error(emu, api):
    emu.script(Outcome("failed", bare=True))
    job = api.get(api.create())
    assert job["state"] == "JOB_STATE_FAILED"
    assert not {"startTime", "error"} & set(job)
    assert api.lines(job["name"], more="") == []


def test_a_late_error_leaves_the_end_time_alone(emu, api, clock):
    emu.script(Outcome("failed", exit_code=7, error_delay=60))
    before = api.get(api.create())
    clock.now += 60
    after = api.get(before["name"])
    assert "error" not in before
    assert "status of 7" in after["error"]["message"]
    assert after["endTime"] == before["endTime"]


@pytest.mark.parametrize(("delay", "state"), [(5, "CANCELLED"), (20, "SUCCEEDED"), (math.inf, "SUCCEEDED")])
def test_a_cancel_races_the_jobs_own_ending(emu, api, clock, delay, state):
    emu.script(Outcome(running=10, cancel_delay=delay))
    name = api.create()
    api.cancel(name)
    assert api.state(name) == "CANCELLING"
    clock.now += 30
    assert api.state(name) == state
    error = api.cancel(name).json()["error"]
    assert error["status"] == "FAILED_PRECONDITION"
    assert "cannot be canceled" in error["message"]


def test_a_timeout_shows_as_cancelled(emu, api, clock):
    emu.script(Outcome("never", queued=10))
    name = api.create(spec={"scheduling": {"timeout": "60s"}})
    clock.now += 500
    assert (api.state(name), api.get(name)["endTime"]) == ("CANCELLED", "2027-01-15T08:01:10Z")


def test_only_an_ended_job_can_be_deleted(api):
    name = api.create()
    assert api.call("DELETE", f"v1/{name}").json()["error"]["status"] == "FAILED_PRECONDITION"
    api.cancel(name)
    assert api.ok("DELETE", f"v1/{name}")["done"]
    assert api.call("GET", f"v1/{name}").json()["error"]["status"] == "NOT_FOUND"
    assert api.list().json() == {}


@pytest.mark.parametrize("state", ["JOB_STATE_PAUSED", "JOB_STATE_HIBERNATING", 42])
def test_a_state_that_was_set_stays(emu, api, clock, state):
    name = api.create()
    emu.set_state(name, state)
    clock.now += 100
    assert api.list(filter="state!=JOB_STATE_SUCCEEDED").json()["customJobs"][0]["state"] == state


def test_quotas_count_a_minute_in_one_project_and_region(clock):
    with Emulator(clock=clock) as emu:
        api = Rest(emu.url)
        assert [api.post(body()).status_code for _ in range(61)] == [200] * 60 + [429]
        assert "per minute" in api.post(body()).json()["error"]["message"]
        assert Rest(emu.url, location="us-east4").post(body()).ok
        assert Rest(emu.url, project="other").post(body()).ok
        emu.quotas.update(crud=1, logs=1)
        assert [call().status_code for call in (api.list, api.logs) * 2] == [200, 200, 429, 429]
        clock.now += 60
        assert api.post(body()).ok


def test_a_fault_hits_its_own_call_and_region_so_many_times(emu, api):
    emu.fail(Fault.accelerator_quota(location="us-east4"))
    emu.fail(Fault("list", 403, times=2))
    assert api.post(body()).ok
    assert [api.list().status_code for _ in range(3)] == [403, 403, 200]
    assert "exceed quota limits" in Rest(emu.url, location="us-east4").post(body()).text
    assert emu.calls == {"create": 2, "list": 3}


@pytest.mark.parametrize(("after_effect", "jobs"), [(False, 0), (True, 1)])
def test_a_reset_loses_the_request_or_only_the_reply(emu, api, after_effect, jobs):
    emu.fail(Fault(reset=True, after_effect=after_effect))
    with pytest.raises(requests.ConnectionError):
        api.create()
    assert len(emu.jobs()) == jobs


def test_a_hung_call_blocks_no_other_and_is_released_by_healing(emu, api):
    emu.fail(Fault(status=None, hang=math.inf))
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(api.create)
        until(lambda: emu.calls["create"])
        seen = api.names()
        emu.heal()
        assert (seen, api.state(hung.result())) == ([], "PENDING")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "site.example"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_another_sites_request_makes_no_job(emu, api, headers, status):
    assert api.post(body(), headers=headers).status_code == status
    assert emu.jobs() == []


def test_a_time_filter_holds_after_the_clock_went_back(api, clock):
    api.create("first")
    clock.now -= 10
    second = api.create("second")
    clock.now += 10
    assert api.names(filter='create_time>="2027-01-15T08:00:00Z"') == ["first"]
    assert api.get(second)["createTime"] == "2027-01-15T07:59:50Z"
