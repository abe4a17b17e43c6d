"""The Python API as private routes, for benchmarks that keep the emulator in another process."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from runbell.emulator.emulator import Emulator
from runbell.emulator.http.errors import ApiError, Json
from runbell.emulator.http.routing import Request, Route
from runbell.emulator.services.faults import Fault
from runbell.emulator.world.outcomes import Outcome
from runbell.emulator.world.state import World
from runbell.emulator.world.switches import Switches


class ControlledEmulator(Emulator):
    def _routes(self, world: World) -> list[Route]:
        actions: list[tuple[str, str, Callable[..., Json | None]]] = [
            ("POST", "script", lambda outcome, **where: self.script(Outcome(**outcome), **where)),
            ("POST", "fail", lambda **fault: self.fail(Fault(**fault))),
            ("POST", "heal", self.heal),
            ("POST", "switch", self._switch),
            ("POST", "add", self._add_many),
            ("POST", "set_state", self._set_states),
            ("GET", "calls", lambda: dict(self.calls)),
        ]
        return super()._routes(world) + [
            Route(method, re.compile(f"/emulator/{name}"), partial(_act, action))
            for method, name, action in actions
        ]

    def _switch(self, **values: Any) -> None:
        Switches(**values)  # Refuses a name that is no switch.
        vars(self).update(values)

    def _add_many(
        self, project: str, location: str, jobs: list[Json], count: int = 1, kind: str = "custom"
    ) -> Json:
        return {
            "names": [self.add(project, location, job, kind)["name"] for job in jobs for _ in range(count)]
        }

    def _set_states(self, names: list[str], state: str | int, error: str | Json | None = None) -> None:
        for name in names:
            self.set_state(name, state, error)


def _act(action: Callable[..., Json | None], request: Request) -> Json:
    try:
        return action(**request.json()) or {}
    except (TypeError, ValueError) as problem:
        raise ApiError(400, str(problem)) from None
