import json

import pytest

from runbell.emulator import Outcome
from tests.support.rig import JOB


def listed(rig, query):
    ids, token = [], ""
    while token is not None:
        page = rig.http.get(f"/v1/jobs?{query}&page_token={token}").json
        ids += [job["id"] for job in page["jobs"]]
        token = page["next_page_token"]
    return ids


@pytest.mark.parametrize("size", [1, 2, 50])
def test_lists_filter_and_page_newest_first(rig, size):
    rig.emulator.script(Outcome("never"), name="even")
    for n in range(6):
        labels = {"team": "ab"[n // 3], "third": str(n % 3)}
        rig.submit(f"j{n}", name="odd" if n % 2 else "even", labels=labels)
        rig.tick()
    for query, expected in {
        "": "543210",
        "state=succeeded": "531",
        "state=unfinished&label=team=a": "20",
        "name=odd&label=team=b&state=succeeded": "53",
        "label=team=a&label=third=0": "0",
        "name=nobody": "",
    }.items():
        assert listed(rig, f"page_size={size}&{query}") == [f"j{n}" for n in expected], query


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/v1/jobs/nope", None, 404),
        ("GET", "/v1/jobs/__x__", None, 404),
        ("GET", "/v1/nope", None, 404),
        ("PUT", "/v1/jobs", "{}", 405),
        ("GET", "/v1/jobs?state=done", None, 400),
        ("GET", "/v1/jobs?label=team", None, 400),
        ("GET", "/v1/jobs?page_token=x", None, 400),
        ("GET", "/v1/jobs?page_size=x", None, 400),
        ("GET", "/v1/jobs/one/logs?cursor=1.AAAA", None, 400),
        ("GET", "/v1/jobs/one/logs?cursor=zzz", None, 400),
        ("GET", '/v1/jobs/one/logs?replica=a" OR "', None, 400),
        ("POST", "/v1/jobs", "[]", 400),
        pytest.param("POST", "/v1/jobs", "#" * (2**20 + 1), 413, id="large"),
        ("POST", "/v1/jobs/one/rerun", "[]", 400),
        ("POST", "/v1/jobs/one/rerun", '{"id": "one"}', 409),
        ("PATCH", "/v1/jobs/one", '{"retry": {}}', 400),
        ("DELETE", "/v1/jobs/one", None, 409),
    ],
    ids=lambda value: str(value)[:40],
)
def test_errors_are_problem_json(rig, method, path, body, status):
    rig.submit()
    response = rig.http.open(path, method=method, data=body, content_type="application/json")
    assert (response.status_code, response.content_type) == (status, "application/problem+json")
    assert response.json["status"] == status and response.json["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_another_sites_request_starts_nothing(rig, headers, status):
    request = {"data": json.dumps({"job": JOB}), "headers": {"Content-Type": "application/json"} | headers}
    assert rig.http.post("/v1/jobs", **request).status_code == status
    if status == 403:
        assert rig.call("submit", **request).status_code == 403
    assert rig.emulator.jobs() == []


def test_a_deleted_job_is_gone_but_keeps_its_id(rig):
    request = {"id": "one", "job": JOB}
    rig.push(request)
    rig.tick()
    assert rig.http.delete("/v1/jobs/one").status_code == 204
    assert rig.http.get("/v1/jobs/one").status_code == 404
    assert listed(rig, "") == []
    assert rig.http.post("/v1/jobs", json=request).status_code == 409
    assert rig.push(request).status_code == 204
    assert len(rig.emulator.jobs()) == 1 and rig.events(".rejected") == []


def test_a_rerun_is_the_same_request_under_a_new_id(rig):
    rig.submit(job=JOB | {"output": "gs://b/${RUNBELL_ID}"})
    assert [rig.post("jobs/one/rerun", id="two").status_code for _ in range(2)] == [201, 200]
    assert (rig.job("two")["name"], rig.job("two")["output"]) == ("one", "gs://b/two")
    assert rig.post("jobs/one/rerun").json["id"].startswith("one-")
    assert len(rig.emulator.jobs()) == 3


def test_a_finished_record_goes_after_the_retention(rig):
    rig.configure(retention="1d")
    rig.emulator.script(Outcome("never"), name="two")
    rig.submit("one")
    rig.submit("two")
    rig.tick()
    rig.store.purge(rig.clock.now + 86000)
    assert len(listed(rig, "")) == 2
    rig.store.purge(rig.clock.now + 87000)
    assert listed(rig, "") == ["two"]
