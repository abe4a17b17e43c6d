"""A sweep: one request, filled in with each combination of some values."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from runbell import formats
from runbell.client.source.folders import Folders
from runbell.client.submission import Submission
from runbell.core.errors import InvalidInput
from runbell.core.ids import MAX_LENGTH, digest, slug
from runbell.core.job.request import Request
from runbell.core.staging import ASSUMED

MAX_COMBINATIONS = 1000
LABEL = "sweep"

Values = dict[str, str]


@dataclass(frozen=True)
class Combination:
    values: Values
    submission: Submission
    request: Request


@dataclass(frozen=True)
class Sweep:
    id: str
    combinations: list[Combination]
    warnings: list[str]
    """Each one once, however many combinations it is true of."""

    def with_archives(self, folders: Folders) -> "Sweep":
        combinations = [
            replace(each, submission=each.submission.with_archive(folders, checked=True))
            for each in self.combinations
        ]
        return replace(self, combinations=combinations)


def expand(
    template: Submission,
    variables: Mapping[str, str],
    lists: Mapping[str, Sequence[str]],
    staging_bucket: str | None = ASSUMED,
    progress: Callable[[list[Values]], Iterable[Values]] = iter,
) -> Sweep:
    """Every combination, checked. `template` is not filled in yet. Raises InvalidInput if any is refused."""
    if (count := math.prod(map(len, lists.values()))) > MAX_COMBINATIONS:
        raise InvalidInput(
            f"--each: these make {count:,} combinations, and a sweep has at most {MAX_COMBINATIONS:,}. "
            "Give fewer values, or split the sweep."
        )

    def filled(values: Values) -> Submission:
        return replace(template, document=formats.substitute(template.document, {**variables, **values}))

    # A name stands in for its values, so that the sweep's id depends on none of them.
    id = filled({name: name.lower() for name in lists}).id()
    every = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    combinations, refusals, warnings = [], [], []
    for values in progress(every):
        try:
            submission = filled(values)
            # The sweep replaces the id and a label, which must not hide a mistake in either.
            if values is every[0] and submission.check(staging_bucket).labels.get(LABEL, id) != id:
                warnings.append(f"--each sets the label {LABEL} to {id}. To choose its value, use --id")
            flags = formats.Flags(id=combination_id(id, values), label={LABEL: id}, params=values)
            submission = replace(submission, document=formats.complete(submission.document, flags))
            combinations.append(Combination(values, submission, submission.check(staging_bucket)))
        except InvalidInput as error:
            refusals.append((values, error))
    if refusals:
        values, first = refusals[0]
        summary = f"--each: {len(refusals):,} of {count:,} combinations are refused, so none is started."
        raise InvalidInput(f"{summary} With {describe(values)}:", *first.problems)
    requests = [combination.request for combination in combinations]
    warnings += [*(each for request in requests for each in request.warnings), *_shared_output(requests)]
    return Sweep(id, combinations, list(dict.fromkeys(warnings)))


def combination_id(sweep_id: str, values: Mapping[str, str]) -> str:
    """Repeating a sweep relies on getting the same ids, so this must never change."""
    pairs = [f"{name}={value}" for name, value in sorted(values.items())]
    # The hash tells apart what the readable part does not, such as 0.1 and 0-1, or a long value's end.
    tail = digest("\0".join([sweep_id, *pairs]), 8)
    readable = f"{sweep_id}-{slug(' '.join(pairs), MAX_LENGTH)}"[: MAX_LENGTH - len(tail) - 1]
    return f"{readable.rstrip('-')}-{tail}"


def describe(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _shared_output(requests: list[Request]) -> list[str]:
    # Vertex AI gives each batch job and pipeline run a folder of its own.
    outputs = (each.variants[0].placement.output for each in requests if each.kind in ("custom", "tuning"))
    return [
        f"{count:,} jobs of the sweep write to {output}, and would overwrite each other's files. "
        "Put ${RUNBELL_ID} in the output directory"
        for output, count in Counter(output.rstrip("/") for output in outputs if output).most_common(1)
        if count > 1
    ]
