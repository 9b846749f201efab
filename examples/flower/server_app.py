"""The server: PlannedStrategy takes the place of FedAvg."""

import torch
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from task import PLAN_FILE, new_model

from mfgfl.bridges.flower import PlannedStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    model = new_model()
    buffers = [name for name, _ in model.named_buffers()]
    strategy = PlannedStrategy(PLAN_FILE, buffers=buffers, fraction_evaluate=0)
    result = strategy.start(grid, ArrayRecord(model.state_dict()))
    torch.save(result.arrays.to_torch_state_dict(), context.run_config["output"])
