"""What training and scoring share: the files, and a logistic regression."""

import csv
import math
import os
from pathlib import Path


def mounted(uri):
    """Vertex AI mounts buckets under /gcs/, and the emulator says where its own are."""
    return Path(uri.replace("gs://", os.environ.get("RUNBELL_GCS_MOUNT", "/gcs") + "/", 1))


def read_customers(uri):
    """Each is ([1, idle time, support tickets], whether the customer left)."""
    with mounted(uri).open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [([1, float(row["idle"]), float(row["tickets"])], row["left"] == "1") for row in rows]


def predict(weights, features):
    return 1 / (1 + math.exp(-sum(w * x for w, x in zip(weights, features, strict=True))))
