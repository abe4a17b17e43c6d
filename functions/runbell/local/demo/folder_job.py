"""The demo's job that is sent as a folder. It needs the data beside it, and what its setup wrote."""

import csv
import statistics
from pathlib import Path

if __name__ == "__main__":
    with Path("prices.csv").open() as file:
        rows = [(float(row["area"]), float(row["price"])) for row in csv.DictReader(file)]
    slope, _ = statistics.linear_regression(*zip(*rows, strict=True))
    print("files:", *sorted(path.name for path in Path().iterdir()))
    print(f"{len(rows)} houses, slope {slope:.2f}")
