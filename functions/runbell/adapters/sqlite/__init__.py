"""The store and the bus on one SQLite file."""

from runbell.adapters.sqlite.bus import SqliteBus
from runbell.adapters.sqlite.database import Database
from runbell.adapters.sqlite.store import SqliteStore

__all__ = ["Database", "SqliteBus", "SqliteStore"]
