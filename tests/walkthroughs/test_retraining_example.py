"""examples/retraining, as its guide runs it under a real `runbell serve`."""

import json
import math
import shutil

import pytest

import runbell
from tests.support.pages import PAGES, ROOT, blocks
from tests.support.serving import until
from tests.support.walkthrough import Walkthrough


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
    folder = shutil.copytree(ROOT / "examples/retraining", tmp_path / "work")
    data, models = (folder / ".runbell/storage" / bucket for bucket in ("acme-data", "acme-models"))
    set_up, rest = PAGES["docs/guides/schedules.md"].split("A run starts within a few seconds")
    with Walkthrough(tmp_path) as reader:
        reader.follow(set_up)
        client, trainings = runbell.Client(reader.server.url), []
        for day, best in (("monday", 1), ("tuesday", 1), ("wednesday", 3)):
            if trainings:
                shutil.copy(folder / f"data/{day}.csv", data / "churn")
            trainings.append(next_training(client, trainings))
            scoring = client.wait(trainings[-1], chain=True, check=True, timeout=60)
            assert f"with churn@{best}," in "".join(line["text"] for line in client.logs(scoring))
            expected = first_score(models / trainings[best - 1] / "model/model.json", data / "customers.csv")
            assert float((models / "scores.csv").read_text().split()[0]) == pytest.approx(expected, abs=1e-4)
        reader.follow(rest)
