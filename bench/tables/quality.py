"""Compares mlp_train's test errors with those of scikit-learn's gradient boosting.

Every fifth row of a table is a test row, and both sides get the others as they are, gaps included.
The error is the log loss for classes, else the RMSE. Boosting is HistGradientBoosting with its
defaults. Flags that this script does not know go to mlp_train.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

pandas = importlib.import_module("pandas")  # so that mypy needs neither package
ensemble = importlib.import_module("sklearn.ensemble")
metrics = importlib.import_module("sklearn.metrics")


class Table(NamedTuple):
    file: str
    target: str | int  # a number if the file has no header
    classes: bool
    ignore: tuple[str, ...] = ()


TABLES = [
    Table("titanic_train.csv", "Survived", True, ("PassengerId", "Name", "Ticket", "Cabin")),
    Table("adult.csv.gz", 14, True),
    Table("telco.csv.gz", "Churn", True, ("customerID",)),
    Table("ames.csv.gz", "SalePrice", False, ("Id",)),
    Table("housing.csv", "median_house_value", False),
    Table("abalone.csv.gz", 8, False),
]
MODES = {"--missing fill": ["--missing", "fill"], "--search": ["--search"]}


def read(folder: Path, table: Table, **options: Any) -> Any:
    header = 0 if isinstance(table.target, str) else None
    rows = pandas.read_csv(folder / table.file, header=header, skipinitialspace=True, **options)
    return rows.drop(columns=list(table.ignore)).rename(columns=lambda name: f"c{name}")


def by_boosting(folder: Path, table: Table) -> float:
    x = read(folder, table, na_values="?")
    y = x.pop(f"c{table.target}")
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    test = x.index % 5 == 4
    if table.classes:
        model = ensemble.HistGradientBoostingClassifier(random_state=0).fit(x[~test], y[~test])
        return float(metrics.log_loss(y[test], model.predict_proba(x[test])))
    model = ensemble.HistGradientBoostingRegressor(random_state=0).fit(x[~test], y[~test])
    return float(metrics.root_mean_squared_error(y[test], model.predict(x[test])))


def by_warpnet(command: list[str], folder: Path, table: Table) -> tuple[float, float]:
    """The test error, and the seconds from start to exit."""
    rows = read(folder, table, dtype=str, keep_default_na=False)
    task = "classification" if table.classes else "regression"
    with tempfile.TemporaryDirectory() as scratch:
        rows[rows.index % 5 != 4].to_csv(f"{scratch}/train", index=False)
        rows[rows.index % 5 == 4].to_csv(f"{scratch}/test", index=False)
        flags = [f"{scratch}/train", "--test", f"{scratch}/test", "--json"]
        flags += ["--target", f"c{table.target}", "--task", task]
        start = time.perf_counter()
        output = subprocess.run(command + flags, capture_output=True, text=True, check=True).stdout
        seconds = time.perf_counter() - start
    report = json.loads(output.splitlines()[-1])
    return float(report["test_log_loss" if table.classes else "test_rmse"]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="mlp_train")
    parser.add_argument("folder", type=Path, help="holds the tables")
    options, flags = parser.parse_known_args()
    print("| Table | Boosting |", " | ".join(f"`{mode}`" for mode in MODES), "|\n|---|--:|--:|--:|")
    ratios: dict[str, list[float]] = {mode: [] for mode in MODES}
    for table in TABLES:
        theirs = by_boosting(options.folder, table)
        cells = [table.file, f"{theirs:.5g}"]
        for mode, words in MODES.items():
            ours, seconds = by_warpnet([options.program, *words, *flags], options.folder, table)
            ratios[mode].append(ours / theirs)
            cells.append(f"{ours / theirs:.3f} ({seconds:.1f} s)")
        print("|", " | ".join(cells), "|", flush=True)
    means = (f"{statistics.geometric_mean(values):.3f}" for values in ratios.values())
    print("| Geometric mean | |", " | ".join(means), "|")


if __name__ == "__main__":
    main()
