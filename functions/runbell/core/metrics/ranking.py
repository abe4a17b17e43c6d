"""Putting jobs in order of a metric, best first."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

Job = Mapping[str, Any]

_LOWER_IS_BETTER = re.compile(r"loss|\berr(ors?)?\b")
_HIGHER_IS_BETTER = re.compile(
    r"accuracy|precision|recall|reward|score|bleu|rouge|\b(acc|auc|auroc|auprc|f1|r2|m?ap|m?iou|dice|ndcg|mrr"
    r"|psnr|ssim|return|throughput)\d*\b"
)


def metrics_of(job: Job) -> dict[str, Any]:
    """A tuning job's are those of its best trial."""
    return {**((job.get("best_trial") or {}).get("metrics") or {}), **(job.get("metrics") or {})}


def higher_is_better(jobs: Sequence[Job], metric: str) -> bool:
    """As most of the jobs that stop early on this metric say. If none does, as its name suggests."""
    rules = (job.get("early_stopping") or {} for job in jobs)
    if goals := Counter(rule.get("goal") for rule in rules if rule.get("metric") == metric):
        return goals["max"] > goals["min"]
    words = re.sub(r"[\W_]", " ", metric.lower())
    return not _LOWER_IS_BETTER.search(words) and bool(_HIGHER_IS_BETTER.search(words))


def best_first(jobs: Sequence[Job], metric: str, *, highest: bool) -> list[Job]:
    """Values that are not finite come after the rest, and jobs with no value last."""

    def rank(job: Job) -> tuple[int, float]:
        value = metrics_of(job).get(metric)
        if isinstance(value, int | float) and math.isfinite(value):
            return 0, -value if highest else value
        return (2 if value is None else 1), 0

    return sorted(jobs, key=rank)
