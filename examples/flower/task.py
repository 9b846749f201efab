"""The plan's linear or logistic model, and a client's rows as the plan encodes them."""

import csv
import json
from pathlib import Path

import torch
from torch.nn import functional

# Flower runs a copy of the app, and does not change to its folder.
PLAN_FILE = Path(__file__).with_name("rates.json")
PLAN = json.loads(PLAN_FILE.read_text(encoding="utf-8"))
FEATURES = [name for name in PLAN["parameters"] if name != "intercept"]


def new_model() -> torch.nn.Linear:
    """At the plan's start."""
    if PLAN["model"] not in ("linear", "logistic"):
        raise ValueError("This app runs a plan for a linear or logistic model. Adapt it to yours.")
    model = torch.nn.Linear(len(FEATURES), 1, bias="intercept" in PLAN["parameters"])
    start = dict(zip(PLAN["parameters"], PLAN["start"] or [0.0] * len(PLAN["parameters"]), strict=True))
    model.weight.data = torch.tensor([[start[name] for name in FEATURES]])
    if model.bias is not None:
        model.bias.data.fill_(start["intercept"])
    return model


def in_plans_order(model: torch.nn.Linear) -> list[torch.Tensor]:
    """That of the plan's `parameters`."""
    return [tensor for tensor in (model.bias, model.weight) if tensor is not None]


def loss(model: torch.nn.Linear, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    penalty = PLAN["l2"] / 2 * model.weight.square().sum()
    if PLAN["model"] == "logistic":
        return functional.binary_cross_entropy_with_logits(model(x)[:, 0], y) + penalty
    return functional.mse_loss(model(x)[:, 0], y) / 2 + penalty


def load_rows(table: str, client_column: str, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row[client_column] == name]
    if not rows:
        raise ValueError(f"{table} has no rows of {name!r}.")
    x = [[encoded(row, feature) for feature in FEATURES] for row in rows]
    targets = [row[PLAN["target"]] for row in rows]
    y = [PLAN["classes"].index(cell) if PLAN["classes"] else float(cell) for cell in targets]
    return torch.tensor(x), torch.tensor(y, dtype=torch.float32)


def encoded(row: dict[str, str], feature: str) -> float:
    """A text column's features have names like soil=clay."""
    column, _, level = feature.partition("=")
    value = float(row[feature] if feature in row else row[column] == level)
    return (value - PLAN["features"][feature]["mean"]) / PLAN["features"][feature]["scale"]
