"""Vertex AI's REST methods, for every collection in the table of kinds."""

import re
from collections.abc import Iterable
from itertools import islice

from runbell.emulator.http import filters, wire
from runbell.emulator.http.errors import ApiError, Json, invalid_field
from runbell.emulator.http.routing import Request, Route
from runbell.emulator.services.metadata import check_experiment
from runbell.emulator.services.rendering import render
from runbell.emulator.world import enums, placement
from runbell.emulator.world.job import Job, parent
from runbell.emulator.world.kinds import KINDS, VERTEX_KINDS, Kind
from runbell.emulator.world.state import World
from runbell.emulator.world.switches import Switches

MAX_PAGE = 100
_COLLECTION = (
    r"projects/(?P<project>[\w.:-]+)/locations/(?P<location>[a-z0-9-]+)"
    rf"/(?P<collection>{'|'.join(kind.collection for kind in VERTEX_KINDS.values())})"
)
_LIST_PARAMETERS = {"filter", "pageSize", "pageToken", "readMask", "alt", "prettyPrint"}


class Vertex:
    def __init__(self, world: World, switches: Switches) -> None:
        self._world = world
        self._switches = switches

    def routes(self) -> list[Route]:
        collection = re.compile(f"/v1/{_COLLECTION}")
        job = rf"/v1/(?P<name>{_COLLECTION}/[\w-]+)"
        return [
            Route("POST", collection, self._create, "create"),
            Route("GET", collection, self._list, "list"),
            Route("GET", re.compile(job), self._get, "get"),
            Route("POST", re.compile(f"{job}:cancel"), self._cancel, "cancel"),
            Route("DELETE", re.compile(job), self._delete, "delete"),
        ]

    def _create(self, request: Request) -> Json:
        path = request.path
        kind, body = KINDS[path["collection"]], request.json()
        chosen_id = request.query.get(kind.id_parameter) if kind.id_parameter else None
        if chosen_id and not re.fullmatch(r"[a-z][a-z0-9-]{0,126}", chosen_id):
            raise invalid_field("pipeline_job_id", "Must match the pattern [a-z][a-z0-9-]{0,126}.")
        accepted = kind.accept(body)
        check_experiment(self._world.database, accepted.get(kind.spec_field or "", {}))
        placement.check(self._switches, kind, path["location"], accepted)
        job = self._world.create(kind, path["project"], path["location"], body, chosen_id)
        placement.settle_bucket(self._switches, kind, path["location"], accepted)
        return self._reply(job, request)

    def _get(self, request: Request) -> Json:
        path = request.path
        for job in self._world.task_jobs([path["name"].rpartition("/")[2]]):
            if job.parent == parent(path["project"], path["location"], path["collection"]):
                return self._reply(job, request)
        return self._reply(self._world.find(path["name"]), request)

    def _list(self, request: Request) -> Json:
        path, query = request.path, request.query
        kind = KINDS[path["collection"]]
        for unknown in query.keys() - _LIST_PARAMETERS - kind.list_parameters:
            raise ApiError(400, f'Unknown name "{unknown}": Cannot bind query parameter.')
        if query.get("orderBy", "create_time desc") != "create_time desc":
            raise invalid_field("order_by", 'The emulator lists only by "create_time desc".')
        scope = parent(path["project"], path["location"], kind.collection)
        wanted = filters.parse(query.get("filter", ""), kind.filter_fields)
        mask = wire.parse_mask(query.get("readMask", ""), kind.fields)
        if (
            self._switches.refuse_compound_filters
            and query.get("filter")
            and not isinstance(wanted, filters.Term)
        ):
            raise ApiError(400, "Invalid filter: only one comparison is supported.")
        if self._switches.refuse_read_masks and mask:
            raise invalid_field("read_mask", "A read mask is not supported.")
        size = min(wire.parse_count(query.get("pageSize") or 0, "page_size") or MAX_PAGE, MAX_PAGE)
        listing = f"{scope} {query.get('filter', '')}"
        before = wire.page_position(listing, query["pageToken"]) if query.get("pageToken") else [wire.FOREVER]

        newest = self._world.now - wire.nanos(self._switches.list_lag)
        found = (job for job in self._in_order(kind, scope, wanted, before) if job.created <= newest)
        jobs = list(islice(found, size + 1))
        reply: Json = (
            {kind.collection: [self._reply(job, request, mask) for job in jobs[:size]]} if jobs else {}
        )
        if len(jobs) > size:
            reply["nextPageToken"] = wire.page_token(listing, _position(jobs[size - 1]))
        return reply

    def _in_order(self, kind: Kind, scope: str, wanted: filters.Filter, before: list[int]) -> Iterable[Job]:
        index = self._world.indexes[scope]
        if not kind.listed_by_update:
            return index.find(wanted, before[0])
        earlier = (job for job in index.find(wanted, wire.FOREVER) if _position(job) < before)
        return sorted(earlier, key=_position, reverse=True)

    def _cancel(self, request: Request) -> Json:
        self._world.cancel(self._world.find(request.path["name"]))
        return {}

    def _delete(self, request: Request) -> Json:
        job = self._world.find(request.path["name"])
        if job.state not in enums.TERMINAL:
            text = f'The {job.kind.title} "{job.name}" is in state "{job.state}" and cannot be deleted.'
            raise ApiError(400, f"{text} Cancel it, or wait for it to end.", "FAILED_PRECONDITION")
        self._world.remove(job)
        now = wire.format_time(self._world.now)
        return {
            "name": f"projects/{job.project_number}/locations/{job.location}/operations/{job.id}",
            "metadata": {
                "@type": "type.googleapis.com/google.cloud.aiplatform.v1.DeleteOperationMetadata",
                "genericMetadata": {"createTime": now, "updateTime": now},
            },
            "done": True,
            "response": {"@type": "type.googleapis.com/google.protobuf.Empty"},
        }

    def _reply(self, job: Job, request: Request, mask: list[str] | None = None) -> Json:
        reply = render(job, self._switches)
        reply = wire.apply_mask(reply, mask) if mask else reply
        return (
            job.kind.with_enum_numbers(reply)
            if "enum-encoding=int" in request.query.get("alt", "")
            else reply
        )


def _position(job: Job) -> list[int]:
    """Where a job stands in its list, which runs from high to low."""
    return [job.updated, job.sequence] if job.kind.listed_by_update else [job.sequence]
