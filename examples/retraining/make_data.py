"""Writes made-up customers to data/: three days to train on, and others to check and score."""

import csv
import random
from pathlib import Path

# On Monday nobody counted support tickets, and on Tuesday the idle time was lost.
LOST_COLUMN = {"monday": "tickets", "tuesday": "idle", "wednesday": None, "customers": None}

Path("data").mkdir(exist_ok=True)
for name, lost in LOST_COLUMN.items():
    chance = random.Random(name)
    with Path(f"data/{name}.csv").open("w", newline="") as file:
        rows = csv.DictWriter(file, ["idle", "tickets", "left"])
        rows.writeheader()
        for _ in range(500):
            idle, tickets = round(chance.gauss(0, 1), 3), round(chance.gauss(0, 1), 3)
            left = int(2 * idle + tickets + chance.gauss(0, 1) > 1)
            rows.writerow({"idle": idle, "tickets": tickets, "left": left} | ({lost: 0} if lost else {}))
