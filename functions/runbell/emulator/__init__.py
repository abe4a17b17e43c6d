"""A local stand-in for Vertex AI, its neighbours and Submarine. See docs/reference/emulator.md."""

from runbell.emulator.emulator import Emulator
from runbell.emulator.services.faults import Fault
from runbell.emulator.world.outcomes import Outcome

__all__ = ["Emulator", "Fault", "Outcome"]
