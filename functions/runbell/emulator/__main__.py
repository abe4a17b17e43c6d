"""Run the emulator alone: python -m runbell.emulator --port N [--data DIR] [--no-quotas]"""

import argparse
import signal
import sqlite3
import threading

from runbell.emulator.control import ControlledEmulator


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m runbell.emulator", description="A Vertex AI emulator.")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--data", metavar="DIR", help="keep jobs and logs in this folder")
    parser.add_argument("--no-quotas", action="store_true", help="lift the per-minute quotas")
    options = parser.parse_args()

    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    try:
        emulator = ControlledEmulator(options.data, port=options.port, quotas=not options.no_quotas).start()
    except (OSError, OverflowError, sqlite3.Error) as problem:
        parser.exit(2, f"Cannot start the emulator: {problem}\nCheck --port and --data.\n")
    with emulator:
        print(emulator.url, flush=True)
        stopping.wait()


if __name__ == "__main__":
    main()
