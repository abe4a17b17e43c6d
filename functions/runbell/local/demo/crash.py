"""The demo's crashing job: hundreds of progress-bar lines, then a row that is not a number."""

import sys
import time


def load(rows: list[str]) -> list[float]:
    ages = []
    for done, row in enumerate(rows):
        bar = "#" * (done * 20 // len(rows))
        print(
            f"{done * 100 // len(rows):3}%|{bar:<20}| {done}/{len(rows)} [00:01<00:01, 250it/s]",
            file=sys.stderr,
        )
        time.sleep(0.004)
        ages.append(float(row))
    return ages


if __name__ == "__main__":
    load(["41"] * 400 + ["n/a"] + ["35"] * 99)
