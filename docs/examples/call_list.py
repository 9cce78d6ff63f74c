"""A weekly call list: a list with reasons, verdicts, the second week and next month's file.

The customers are made up here, so nothing is downloaded. Run it in an empty folder.
"""

import subprocess
import sys

import numpy as np
import pandas as pd

random = np.random.default_rng(0)


def make_customers(count: int, prefix: str) -> tuple[pd.DataFrame, pd.Series]:
    """A table as a billing system might save it, and who in it is about to leave."""
    table = pd.DataFrame(
        {
            "customer": [f"{prefix}{number:05}" for number in range(count)],
            "phone": [f"555-01{number % 100:02}" for number in range(count)],
            "region": random.choice(["North", "East", "South", "West"], count),
            "contract": random.choice(["Monthly", "One year", "Two years"], count),
            "months": random.integers(1, 72, count),
            "bill": random.lognormal(4, 0.35, count).round(2),
            "complaints": random.poisson(0.8, count),
        }
    )
    is_new_and_free = (table.contract == "Monthly") & (table.months < 15)
    risk = -3.6 + 3.6 * is_new_and_free + 3.6 * (table.complaints > 2) + (table.bill - 55) / 25
    leaves = random.random(count) < 1 / (1 + np.exp(-risk))
    return table, leaves.set_axis(table.customer)


def run(line: str) -> None:
    print(f"\n$ scalable-pot {line}", flush=True)
    subprocess.run([sys.executable, "-m", "scalable_pot", *line.split()], check=True)


def call_everyone_on(name: str, leaves: pd.Series) -> None:
    """Stands in for a week of calls: fill in a column of the export, as in a spreadsheet."""
    calls = pd.read_csv(name)
    calls["leaving"] = np.where(leaves[calls.customer], "yes", "no")
    calls.to_csv(name, index=False)
    print(f"\n{name}: {(calls.leaving == 'yes').sum()} of {len(calls)} were really leaving")


customers, leaves = make_customers(6_000, "C")
customers.to_csv("customers.csv", index=False)
customers.customer[leaves.to_numpy()].head(100).to_csv("left.csv", index=False)

label = (
    "label customers.csv left.csv --id-column customer --exclude phone --count 150 --prior 0.08"
    " --refine --top 150 --with phone,reasons --workers 0"
)
run(f"{label} --out week1.zarr --export week1.csv")
print(pd.read_csv("week1.csv")[["customer", "phone", "reasons"]].head(3).to_string(index=False))
call_everyone_on("week1.csv", leaves)

run(f"{label} --out week2.zarr --export week2.csv --reviewed week1.csv")
call_everyone_on("week2.csv", leaves)
run("report week2.zarr --out week2.html")

# Next month's file has new customers, and someone has changed the bills to cents.
newcomers, _ = make_customers(2_000, "N")
newcomers.assign(bill=(100 * newcomers.bill).round()).to_csv("next_month.csv", index=False)
run("predict week2.zarr next_month.csv --out next_month.zarr --workers 0")
