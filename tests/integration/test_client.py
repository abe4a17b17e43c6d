import json
import subprocess
import sys

import pytest

import runbell
from runbell.client import following, transport
from runbell.local.embedded import Embedded
from tests.support.scripted_server import HANG_UP, Reply, ScriptedServer, busy, job, log_page

HELLO = {"image": "local", "command": ["python", "-c", "print('hello')"]}
ENDLESS = {"image": "train:1", "env": {"EMULATOR_OUTCOME": "never"}}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(following, "LOG_INTERVAL", 0.3)
    monkeypatch.setattr(following, "SLOWEST_POLL", 0.05)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("server"), tick=0.1) as server:
        yield runbell.Client(server.url)


@pytest.fixture
def scripted():
    with ScriptedServer() as server:
        server.client = runbell.Client(server.url)
        yield server


def test_importing_the_package_imports_nothing_else():
    code = "import sys, typing; before = set(sys.modules); import runbell; print(set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{'runbell'}"


def test_a_job_is_submitted_followed_rerun_and_deleted(client):
    first = client.submit({"name": "hello", "job": HELLO})
    assert "hello" in [line["text"] for line in client.logs(first["id"], follow=True)]
    assert client.wait(first["id"])["state"] == "succeeded"
    assert "hello" in [line["text"] for line in client.logs(first["id"])]
    second = client.rerun(first["id"])
    assert (second["name"], second["id"] == first["id"]) == ("hello", False)
    client.delete(first["id"])
    with pytest.raises(runbell.NotFound):
        client.get(first["id"])


def test_a_live_job_outlasts_a_wait_and_can_be_changed_and_cancelled(client):
    id = "Ann@x.example/Run 1?"
    client.submit({"id": id, "job": ENDLESS, "limits": {"queue": "1h"}})
    with pytest.raises(TimeoutError):
        client.wait(id, timeout=0.1)
    with pytest.raises(runbell.Conflict):
        client.delete(id)
    limits = client.update(id, limits={"run": "8h", "queue": None})["limits"]
    assert (limits["run"], limits.get("queue")) == (8 * 3600, None)
    client.cancel(id)
    assert client.wait(id)["state"] == "cancelled"


def test_a_file_gives_its_name_and_takes_variables(client, tmp_path):
    path = tmp_path / "größe 100%.yaml"
    path.write_text("labels: {tag: '${TAG}'}\njob: {image: 'train:1'}\n")
    made = client.submit(path, variables={"TAG": "v7"})
    assert (made["name"], made["labels"]) == ("größe 100%", {"tag": "v7"})
    assert [found["id"] for found in client.list(labels={"tag": "v7"})] == [made["id"]]


def test_a_refused_file_is_reported_with_its_own_name_and_line(client, tmp_path):
    path = tmp_path / "train.yaml"
    path.write_text("# a comment\n\njob:\n  image: train:1\n  machin: n1-standard-4\n")
    with pytest.raises(runbell.InvalidRequest) as refusal:
        client.submit(path)
    assert refusal.value.problems[0].startswith(f"{path}:5:")


@pytest.mark.parametrize("id", [{}, {"id": "nightly-${RUNBELL_TIME}"}])
def test_a_lost_reply_is_retried_under_one_settled_id(scripted, id):
    scripted.on("POST /v1/jobs", HANG_UP, busy(), job())
    scripted.client.submit({**id, "job": HELLO})
    (sent,) = {json.loads(call.body)["id"] for call in scripted.seen}
    assert len(scripted.seen) == 3
    assert "$" not in sent


def test_a_delete_whose_reply_was_lost_is_no_error(scripted):
    scripted.on("GET /v1/jobs/j", job("failed"))
    scripted.on("DELETE /v1/jobs/j", HANG_UP, Reply(404, {"detail": "No such job."}))
    scripted.client.delete("j")
    assert len(scripted.calls("DELETE /v1/jobs/j")) == 2


def test_a_list_goes_on_past_an_empty_page(scripted):
    pages = [([job(id="a")], "1"), ([], "2"), ([job(id="b")], None)]
    scripted.on("GET /v1/jobs", *({"jobs": jobs, "next_page_token": token} for jobs, token in pages))
    assert [found["id"] for found in scripted.client.list(state="running")] == ["a", "b"]
    assert [call.query.get("page_token") for call in scripted.seen] == [None, ["1"], ["2"]]


def test_a_wait_rides_out_a_short_outage_and_an_unknown_state(scripted):
    scripted.on("GET /v1/jobs/j", job(), *[HANG_UP] * 6, busy(429), job("warming"), job("succeeded"))
    assert scripted.client.wait("j")["state"] == "succeeded"


def test_a_wait_gives_up_on_a_lasting_outage_but_not_on_a_busy_server(scripted, monkeypatch):
    monkeypatch.setattr(following, "LONGEST_OUTAGE", 0)
    scripted.on("GET /v1/jobs/j", job(), busy(), busy(), job("failed"), job(), HANG_UP)
    assert scripted.client.wait("j")["state"] == "failed"
    with pytest.raises(runbell.Unavailable):
        scripted.client.wait("j")


def test_followed_logs_keep_their_place_through_faults_and_are_read_after_the_end(scripted):
    scripted.on("GET /v1/jobs/j", job(), job("succeeded"))
    pages = [log_page("a", cursor="1", more=True), busy(429), HANG_UP, log_page("b", cursor="2", more=True)]
    scripted.on("GET /v1/jobs/j/logs", *pages, log_page("c"))
    assert [line["text"] for line in scripted.client.logs("j", follow=True)] == ["a", "b", "c"]
    cursors = [call.query.get("cursor") for call in scripted.calls("GET /v1/jobs/j/logs")]
    assert cursors == [None, ["1"], ["1"], ["1"], ["2"]]


def test_followed_logs_say_so_when_their_end_could_not_be_read(scripted):
    scripted.on("GET /v1/jobs/j", job("succeeded"))
    scripted.on("GET /v1/jobs/j/logs", busy())
    with pytest.raises(runbell.Unavailable):
        list(scripted.client.logs("j", follow=True))


@pytest.mark.parametrize("reply", [Reply(200, "<html>"), Reply(404, "<html>"), Reply(200, [])])
def test_another_kind_of_server_is_named_as_such(scripted, reply):
    scripted.on("GET /v1/jobs/j", reply)
    with pytest.raises(runbell.Unavailable, match="not Runbell's API"):
        scripted.client.get("j")


@pytest.mark.parametrize(
    "url", ["localhost:8470", "http://", "http://localhost:99999", "http://a:b@localhost"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(runbell.InvalidRequest, match="not a server's address"):
        runbell.Client(url)
