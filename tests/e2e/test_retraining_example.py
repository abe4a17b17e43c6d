"""examples/retraining, under a real `runbell serve`."""

import json
import math
import shutil
import subprocess
import sys

import pytest

import runbell
from tests.support.command import Command
from tests.support.pages import ROOT, blocks
from tests.support.serving import Serve, until


def first_score(model_file, customers):
    weights = json.loads(model_file.read_text())["weights"]
    idle, tickets, _ = map(float, customers.read_text().splitlines()[1].split(","))
    return 1 / (1 + math.exp(-(weights[0] + weights[1] * idle + weights[2] * tickets)))


def next_training(client, earlier):
    return until(lambda: [job["id"] for job in client.list(name="churn") if job["id"] not in earlier])[0]


def test_the_guide_shows_the_examples_own_file():
    assert ("docs/guides/schedules.md", (ROOT / "examples/retraining/churn.yaml").read_text()) in blocks(
        "yaml"
    )


def test_three_days_of_data_promote_the_first_and_third_models_and_the_best_one_scores(tmp_path):
    folder = shutil.copytree(ROOT / "examples/retraining", tmp_path / "retraining")
    subprocess.run([sys.executable, "make_data.py"], cwd=folder, check=True)
    data, models = (folder / ".runbell/storage" / bucket for bucket in ("acme-data", "acme-models"))
    with Serve(folder) as server:
        cli, client, trainings = Command(server.url, folder), runbell.Client(server.url), []
        cli("schedule", "apply", "churn.yaml")
        (data / "churn").mkdir(parents=True)
        shutil.copy(folder / "data/customers.csv", data)
        for day, best in (("monday", 1), ("tuesday", 1), ("wednesday", 3)):
            shutil.copy(folder / f"data/{day}.csv", data / "churn")
            trainings.append(next_training(client, trainings))
            scoring = client.wait(trainings[-1], chain=True, check=True, timeout=60)
            assert f"with churn@{best}," in "".join(line["text"] for line in client.logs(scoring))
            expected = first_score(models / trainings[best - 1] / "model/model.json", data / "customers.csv")
            assert float((models / "scores.csv").read_text().split()[0]) == pytest.approx(expected, abs=1e-4)
        shown = cli("wait", "--chain", "--name", "churn").stdout
    assert [line.partition(": ")[2] for line in shown.splitlines() if ": churn v" in line] == [
        "churn v1 promoted: val_auc 0.91",
        "churn v2 not promoted: val_auc 0.636 does not beat 0.91 of v1",
        "churn v3 promoted: val_auc 0.937, was 0.91",
    ]
