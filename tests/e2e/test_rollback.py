"""Release 0.1 itself, taken from git, against this release's store and server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from runbell import Client
from runbell.emulator import Emulator, Outcome
from runbell.local.embedded import Embedded
from tests.support.command import Command, read_until

RELEASE = "8aff654"
REQUEST = {
    "id": "one",
    "job": {"image": "train:1", "strategy": "SPOT", "accelerator": "T4:1"},
    "retry": {"max_attempts": 2, "causes": ["preempted"]},
    "warn": {"run": 0.1},
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `runbell` is that release."""
    folder = tmp_path_factory.mktemp("released")
    git = ["git", "archive", f"{RELEASE}:functions"]
    archive = subprocess.run(git, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("This copy has no git history.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(folder)}
    where = [sys.executable, "-c", "import runbell; print(runbell.__file__)"]
    assert str(folder) in subprocess.check_output(where, env=os.environ | env, text=True)
    return env


def test_a_live_job_is_finished_by_the_older_release_and_is_whole_afterwards(released, tmp_path, monkeypatch):
    with Emulator() as emulator:
        monkeypatch.setenv("RUNBELL_EMULATOR_URL", emulator.url)
        emulator.script(Outcome("never"))
        with Embedded(tmp_path, tick=0.05) as server:
            client = Client(server.url)
            name = client.submit(REQUEST)["remote_name"]
            while "warning" not in json.dumps(before := client.get("one")):
                assert before["ended_at"] is None
        emulator.set_state(name, "JOB_STATE_SUCCEEDED")
        with Command("", tmp_path).start("serve", "--port", "0", "--data", ".", **released) as old:
            client = Client(read_until(old.stdout, "serving on").split()[-1])
            assert client.wait("one", timeout=60)["state"] == "succeeded"
            assert client.submit(REQUEST)["state"] == "succeeded"
            assert client.health()["problems"] == []
        with Embedded(tmp_path) as server:
            after = Client(server.url).get("one")
    assert after["state"] == "succeeded" and after["history"][:-1] == before["history"]
    assert after["attempts"][0].keys() == before["attempts"][0].keys()


def test_the_older_command_works_with_this_server(released, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps({"image": "train:1", "env": {"EMULATOR_SECONDS": "0"}}))
    with Embedded(tmp_path / "data", tick=0.1) as server:
        old = Command(server.url, tmp_path)
        assert "succeeded" in old("run", "job.json", "--id", "one", **released).stdout
        assert [job["id"] for job in json.loads(old("list", "--json", **released).stdout)] == ["one"]
        assert "failed" not in old("doctor", **released).stdout


def test_selectors_find_the_same_jobs_on_the_older_server_and_in_what_it_stored(released, tmp_path):
    def selected(client):
        asked = [{"state": ["held", "succeeded", "failed"]}, {"cause": "out_of_memory", "since": "1h"}]
        return [sorted(job["id"] for job in client.list(**selector)) for selector in asked]

    expected = [["out_of_memory", "succeeded"], ["out_of_memory"]]
    with Command("", tmp_path).start("serve", "--port", "0", "--data", ".", **released) as old:
        client = Client(read_until(old.stdout, "serving on").split()[-1])
        for outcome in expected[0]:
            env = {"EMULATOR_OUTCOME": outcome, "EMULATOR_SECONDS": "0"}
            client.submit({"id": outcome, "job": {"image": "train:1", "env": env}})
        for outcome in expected[0]:
            client.wait(outcome, timeout=60)
        assert selected(client) == expected
    with Embedded(tmp_path) as server:
        assert selected(Client(server.url)) == expected
