"""The packaged table of prices, with a deployment's own laid over it."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from runbell.core.job.request import Placement, Pool
from runbell.core.kinds import KINDS, Kind
from runbell.formats.vertex.machines import built_in

_DEFAULT_DISK, _DEFAULT_DISK_GIB = "pd-ssd", 100
_SIZED = re.compile(r"(.+)-([0-9]{1,4})g?")


@cache
def table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("prices.toml").read_text("utf-8"))


class ListPrices:
    def __init__(self, overrides: Mapping[str, float]) -> None:
        self._overrides = overrides

    def per_hour(self, kind: Kind, placement: Placement) -> float | None:
        billed = KINDS[kind].billed
        if not billed or not placement.pools:
            return None
        if placement.persistent:
            return 0.0
        total = 0.0
        for pool in placement.pools:
            parts = self._computing(placement, pool)
            if billed == "machines and disks":
                parts.append(self._disk(placement, pool))
            if None in parts:
                return None
            total += sum(part or 0 for part in parts) * pool.replicas
        return round(total, 6)

    def _computing(self, placement: Placement, pool: Pool) -> list[float | None]:
        sized = _SIZED.fullmatch(pool.machine or "")
        series, size = (sized[1], int(sized[2])) if sized else ("", 0)
        family, model = series.partition("-")[0], pool.accelerator_type
        factor = _region_factor(placement, family) * _strategy_factor(placement, family)
        machine, accelerator = self._own(placement, pool.machine), self._own(placement, model)
        if machine is None and accelerator is None and series in table()["series_with_accelerators"]:
            return [_listed("series_with_accelerators", series, size * factor)]
        if machine is None:
            machine = _listed("series", series, size * factor)
        if accelerator is None:
            accelerator = _listed("accelerators", model, factor) if model else 0.0
        # One replica of a TPU slice is as many machines as its chips take.
        on_each = built_in(pool.machine or "")[1]
        hosts = max(pool.accelerator_count // on_each, 1) if on_each else 1
        return [machine and machine * hosts, accelerator and accelerator * pool.accelerator_count]

    def _disk(self, placement: Placement, pool: Pool) -> float | None:
        name = pool.disk_type or _DEFAULT_DISK
        price = self._own(placement, name)
        if price is None:
            price = _listed("disks", name, _region_factor(placement, ""))
        return price and price * (pool.disk_gib or _DEFAULT_DISK_GIB)

    def _own(self, placement: Placement, item: str | None) -> float | None:
        region, strategy = placement.location, placement.strategy or "STANDARD"
        keys = (f"{region}/{strategy}/{item}", f"{strategy}/{item}", f"{region}/{item}", f"{item}")
        return next((self._overrides[key] for key in keys if item and key in self._overrides), None)


def _listed(section: str, name: str | None, factor: float) -> float | None:
    price: float | None = table()[section].get(name)
    return price and price * factor


def _region_factor(placement: Placement, family: str) -> float:
    factors = table()["regions"].get(placement.location, {"n1": table()["other_regions"]})
    return float(factors.get(family, factors["n1"]))


def _strategy_factor(placement: Placement, family: str) -> float:
    return float(table()["strategies"].get(placement.strategy, {}).get(family, 1.0))
