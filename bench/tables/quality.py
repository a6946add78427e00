"""Compares the defaults of mlp_train with those of scikit-learn's MLP, on the same held-out rows.

Each seed shuffles the complete rows, and both sides hold out the last fifth. scikit-learn gets what
warpnet does by itself: one-hot text, and standardised inputs and targets. It may run for 2,000
epochs instead of 200, so that it converges.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

pandas = importlib.import_module("pandas")  # so that mypy needs neither package
networks = importlib.import_module("sklearn.neural_network")

# File, target, whether it holds classes, and how pandas reads it.
TABLES: list[tuple[str, Any, bool, dict[str, Any]]] = [
    ("iris.data", 4, True, {"header": None}),
    ("penguins.csv", "species", True, {}),
    ("housing.csv", "median_house_value", False, {}),
    ("winequality-red.csv", "quality", True, {"sep": ";"}),
    ("auto-mpg.data", 0, False, {"header": None, "sep": r"\s+", "usecols": range(8)}),
]


def by_warpnet(command: list[str], table: Any, target: Any, seed: int) -> float:
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.add_prefix("c").to_csv(file.name, index=False)
        flags = [file.name, "--target", f"c{target}", "--tail", "--seed", str(seed), "--json"]
        output = subprocess.run(command + flags, capture_output=True, text=True, check=True).stdout
    report = json.loads(output.splitlines()[-1])
    return float(report["validation_accuracy" if report["classes"] else "validation_rmse"])


def by_scikit_learn(table: Any, target: Any, classes: bool, seed: int) -> float:
    cut = len(table) - round(0.2 * len(table))
    y, x = table[target], table.drop(columns=target)
    numbers = x.select_dtypes("number").columns
    x[numbers] = (x[numbers] - x[numbers][:cut].mean()) / x[numbers][:cut].std(ddof=0)
    x = pandas.get_dummies(x).to_numpy(dtype=float)
    if classes:
        model = networks.MLPClassifier(max_iter=2000, random_state=seed).fit(x[:cut], y[:cut])
        return float(model.score(x[cut:], y[cut:]))
    scale = y[:cut].std(ddof=0)
    y = (y - y[:cut].mean()) / scale
    model = networks.MLPRegressor(max_iter=2000, random_state=seed).fit(x[:cut], y[:cut])
    return float(scale * ((model.predict(x[cut:]) - y[cut:]) ** 2).mean() ** 0.5)


def summary(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.5g} ± {statistics.stdev(scores):.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="mlp_train")
    parser.add_argument("folder", type=Path, help="holds the tables")
    parser.add_argument("--seeds", type=int, default=5)
    options, flags = parser.parse_known_args()
    print("| Table | Measure | mlp_train | scikit-learn |\n|---|---|---:|---:|")
    for name, target, classes, reading in TABLES:
        table = pandas.read_csv(options.folder / name, na_values="?", **reading).dropna()
        ours, theirs = [], []
        for seed in range(options.seeds):
            shuffled = table.sample(frac=1, random_state=seed).reset_index(drop=True)
            ours.append(by_warpnet([options.program, *flags], shuffled, target, seed))
            theirs.append(by_scikit_learn(shuffled, target, classes, seed))
        measure = "accuracy" if classes else "RMSE"
        print(f"| {name} | {measure} | {summary(ours)} | {summary(theirs)} |", flush=True)


if __name__ == "__main__":
    main()
