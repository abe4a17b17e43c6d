"""A tuning job's trials. Their numbers are made up, and the same for the same study."""

import random
from typing import Any

from runbell.emulator.http.errors import Json
from runbell.emulator.world import enums

MAX_TRIALS = 100


def render(body: Json, state: str | int) -> list[Json]:
    """The trials of a job that has started."""
    if state in (enums.SUCCEEDED, enums.PARTIAL):
        count, trial_state = body["maxTrialCount"], "SUCCEEDED"
    else:
        count = min(int(body["parallelTrialCount"]), int(body["maxTrialCount"]))
        trial_state = "INFEASIBLE" if state in enums.TERMINAL else "ACTIVE"
    numbers = range(1, min(int(count), MAX_TRIALS) + 1)
    return [_trial(body["studySpec"], number, trial_state) for number in numbers]


def _trial(study: Json, number: int, state: str) -> Json:
    chance = random.Random(number)
    parameters = [{"parameterId": p["parameterId"], "value": _pick(p, chance)} for p in study["parameters"]]
    trial: Json = {"id": str(number), "state": state, "parameters": parameters}
    if state == "SUCCEEDED":
        metrics = [{"metricId": m["metricId"], "value": round(chance.random(), 4)} for m in study["metrics"]]
        trial["finalMeasurement"] = {"stepCount": "1", "metrics": metrics}
    return trial


def _pick(parameter: Json, chance: random.Random) -> Any:
    for key in ("categoricalValueSpec", "discreteValueSpec"):
        if key in parameter:
            return chance.choice(parameter[key]["values"])
    bounds = parameter.get("integerValueSpec") or parameter.get("doubleValueSpec", {})
    value = chance.uniform(float(bounds.get("minValue", 0)), float(bounds.get("maxValue", 0)))
    return round(value) if "integerValueSpec" in parameter else value
