"""The emulator keeps the habits of Submarine's server that a client has to cope with."""

import pytest
import requests

from runbell.emulator import Emulator, Outcome
from tests.support.bodies import BODIES

JOB = BODIES["submarine"]


@pytest.fixture
def emu():
    with Emulator() as emulator:
        emulator.script(Outcome("never", logs=["hello"]))
        yield emulator


def call(emu, method, path="", **options):
    return requests.request(method, f"{emu.url}/api/v1/experiment{path}", timeout=30, **options)


def result(emu, method, path="", **options):
    envelope = call(emu, method, path, **options).json()
    assert (envelope["code"], envelope["success"]) == (200, True)
    return envelope["result"]


def test_a_repeated_name_makes_a_second_experiment_and_the_status_filter_is_ignored(emu):
    made = [result(emu, "POST", json=JOB) for _ in range(2)]
    assert [(each["status"], each["spec"]["meta"]["name"]) for each in made] == [("Accepted", "train")] * 2
    assert [each["status"] for each in result(emu, "GET", "?status=Failed")] == ["Running"] * 2


def test_the_master_is_not_the_first_pod_and_lists_of_logs_have_no_lines(emu):
    name = result(emu, "POST", json=JOB)["experimentId"]
    pods = result(emu, "GET", f"/logs/{name}")["logContent"]
    assert pods[-1] == {"podName": f"{name}-master-0", "podLog": ["hello"]}
    (listed,) = result(emu, "GET", "/logs?status=running")
    assert [pod["podLog"] for pod in listed["logContent"]] == [[], [], []]
    assert result(emu, "GET", "/logs?status=failed") == []


def test_delete_erases_and_errors_have_a_null_success(emu):
    name = result(emu, "POST", json=JOB)["experimentId"]
    assert result(emu, "DELETE", f"/{name}")["status"] == "Deleted"
    replies = [call(emu, "GET", f"/{name}"), call(emu, "GET", f"/logs/{name}"), call(emu, "POST")]
    assert [(r.status_code, r.json()["success"]) for r in replies] == [(404, None), (404, None), (200, None)]


def test_a_missing_token_is_refused_outside_the_envelope(emu):
    emu.submarine_token = "t"
    refused = call(emu, "GET", "/ping")
    assert (refused.status_code, refused.headers["Content-Type"]) == (401, "text/html")
    assert result(emu, "GET", "/ping", headers={"Authorization": "Bearer t"}) == "Pong"


def test_a_patched_experiment_outlives_the_emulator(tmp_path):
    with Emulator(tmp_path) as emu:
        name = result(emu, "POST", json=JOB)["experimentId"]
        result(emu, "PATCH", f"/{name}", json=JOB | {"environment": {"image": "new"}})
    with Emulator(tmp_path) as emu:
        assert result(emu, "GET", f"/{name}")["spec"]["environment"] == {"image": "new"}


def test_an_invalid_spec_is_an_enveloped_500_and_on_patch_a_409(emu):
    name = result(emu, "POST", json=JOB)["experimentId"]
    bad = JOB | {"spec": {"Conductor": {"replicas": 1}}}
    replies = [call(emu, "POST", json=bad), call(emu, "PATCH", f"/{name}", json=bad)]
    assert [(reply.status_code, reply.json()["code"]) for reply in replies] == [(500, 500), (409, 409)]
    assert all("Conductor" in reply.json()["message"] for reply in replies)


def test_the_server_adds_its_variables_to_a_new_experiment_only(emu):
    made = result(emu, "POST", json=JOB)
    assert made["spec"]["meta"]["envVars"]["JOB_ID"] == made["experimentId"]
    patched = result(emu, "PATCH", f"/{made['experimentId']}", json=JOB)
    assert "JOB_ID" not in patched["spec"]["meta"]["envVars"]
