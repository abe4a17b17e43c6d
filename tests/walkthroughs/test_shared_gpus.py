"""Two teams share 8 GPUs, from the sweep's first command to its best run."""

import csv
import io
import json
import time
from contextlib import ExitStack

import pytest

import runbell
from runbell.emulator import Outcome
from runbell.local import common
from runbell.local.cluster import Cluster
from tests.support.command import Command
from tests.support.event_files import records
from tests.support.serving import Serve, until

TICK = 0.5
QUEUE = 'name: v100\nmatch: {accelerator: V100}\ncapacity: {accelerators: 8}\nshare: {by: "label:team"}\n'
TRAIN = """\
labels: {team: "${TEAM}"}
job:
  image: example/train:1
  accelerator: V100:1
  args: ["--lr=${LR}", "--seed=${SEED}"]
  output: gs://out/${RUNBELL_ID}
"""
RATES = ("0.1", "0.2", "0.3", "0.4", "0.5", "0.6", "0.7", "0.8")


@pytest.fixture(params=["serve", "google"])
def deployment(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "google":
            cluster = stack.enter_context(Cluster(tick=TICK, google=request.getfixturevalue("google")))
            yield cluster.url, cluster.emulator
        else:
            emulator = stack.enter_context(common.vertex_emulator(None, TICK))
            server = Serve(tmp_path, env={"RUNBELL_EMULATOR_URL": emulator.url})
            yield stack.enter_context(server).url, emulator


def live(emulator):
    return [job for job in emulator.jobs() if "endTime" not in job]


def most_at_once(emulator):
    """By Vertex AI's own times, so that no moment is missed."""
    spans = [(instant(job["createTime"]), instant(job["endTime"])) for job in emulator.jobs()]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def instant(text):
    whole, _, fraction = text.rstrip("Z").partition(".")
    return whole, fraction.ljust(9, "0")


def test_a_sweep_beside_an_urgent_job_keeps_eight_gpus_busy_to_its_end(deployment, tmp_path):
    url, emulator = deployment
    cli, client = Command(url, tmp_path), runbell.Client(url)
    emulator.script(Outcome("never"))
    (tmp_path / "train.yaml").write_text(TRAIN)
    cli("queue", "apply", "-", stdin=QUEUE)

    def sweep(id, seeds):
        each = (f"--each=LR={','.join(RATES)}", f"--each=SEED={seeds}")
        cli("submit", "train.yaml", f"--id={id}", "--var=TEAM=growth", *each)

    sweep("lr", "1,2,3,4,5")
    variables = ("--var=TEAM=search", "--var=LR=1", "--var=SEED=1")
    urgent = cli("submit", "train.yaml", "--id=urgent", "--priority=10", *variables).stdout
    assert "1st in v100; 8 of 8 GPUs in use" in urgent

    rounds = []
    for left in range(41, 0, -8):
        # Nothing ends until every place is taken, so a place left idle stops the test here.
        until(lambda: len(list(client.list(state="running"))) == len(live(emulator)) == min(left, 8))  # noqa: B023
        rounds.append(list(client.list(state="running")))
        for job in rounds[-1]:
            params = {"LR": 1, "SEED": 1} | job["params"]
            loss = abs(float(params["LR"]) - 0.3) + int(params["SEED"])
            now = time.time()
            emulator.write(
                f"{job['output']}/logs/events.out.tfevents.{now:.0f}.host",
                records([loss], tag="loss", time=now),
            )
            emulator.set_state(job["remote_name"], "JOB_STATE_SUCCEEDED")
        for job in (client.wait(job["id"], timeout=60) for job in rounds[-1]):
            assert (job["state"], list(job["metrics"])) == ("succeeded", ["loss"])
    assert "urgent" in [job["id"] for job in rounds[1]]
    assert (len(emulator.jobs()), most_at_once(emulator)) == (41, 8)

    table = cli("list", "--label=sweep=lr", "--metric=loss", "--csv").stdout
    best = next(csv.DictReader(io.StringIO(table)))
    assert {key: str(value) for key, value in client.get(best["id"])["params"].items()} == {
        "LR": "0.3",
        "SEED": "1",
    }

    sweep("again", "1,2")
    cli("cancel", "--label=sweep=again", "--yes")
    cli("wait", "--label=sweep=again", code=3)
    assert [job["state"] for job in client.list(labels={"sweep": "again"})] == ["cancelled"] * 16
    until(lambda: client.get_queue("v100")["used"]["jobs"] == 0)
    assert (live(emulator), json.loads(cli("queue", "list", "--json").stdout)[0]["held"]) == ([], 0)
