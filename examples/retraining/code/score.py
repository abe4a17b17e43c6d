"""Usage: score.py MODEL_VERSION CUSTOMERS SCORES"""

import json
import os
import sys
from urllib.request import urlopen

from churn import mounted, predict, read_customers


def folder_of(version):
    """Asks the Model Registry where a version's files are."""
    if emulator := os.environ.get("RUNBELL_EMULATOR_URL"):
        with urlopen(f"{emulator}/v1/{version}", timeout=60) as reply:
            return json.load(reply)["artifactUri"]
    from google.cloud import aiplatform  # On Vertex AI, the image needs google-cloud-aiplatform.

    return aiplatform.Model(version).uri


version, customers, destination = sys.argv[1:]
model = json.loads((mounted(folder_of(version)) / "model.json").read_text())
scores = [predict(model["weights"], features) for features, _ in read_customers(customers)]
mounted(destination).write_text("".join(f"{score:.4f}\n" for score in scores))
print(f"Scored {len(scores)} customers with {version.rpartition('/')[2]}, trained on {model['trained_on']}")
