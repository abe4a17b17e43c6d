"""The few facts of a body that a tick or a reader needs, from our own bodies or a backend's."""

from runbell.core.job.request import Body, Placement
from runbell.core.kinds import KINDS, Kind
from runbell.formats.submarine import placement as submarine
from runbell.formats.vertex import placement as vertex

_READERS = {"vertex": vertex.placement_of, "submarine": submarine.placement_of}


def placement_of(kind: Kind, location: str, body: Body) -> Placement:
    """Never raises: what is missing or of an unexpected shape is left out."""
    return _READERS[KINDS[kind].backend](kind, location, body)
