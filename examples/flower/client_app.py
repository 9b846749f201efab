"""A client: the plan's local steps, at the rate that it has for this client's name."""

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from task import PLAN, in_plans_order, load_rows, loss, new_model
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from mfgfl.bridges.flower import learning_rate, train_locally

app = ClientApp()


def name_of(context: Context) -> str:
    if "partition-id" in context.node_config and "name" not in context.node_config:  # A simulated node.
        return list(PLAN["learning_rates"])[int(context.node_config["partition-id"])]
    if "name" not in context.node_config:
        raise ValueError("""Name the SuperNode's client, as in --node-config 'name="Hill"'.""")
    return str(context.node_config["name"])


def rows_of(context: Context) -> tuple[torch.Tensor, torch.Tensor]:
    return load_rows(context.run_config["table"], context.run_config["client-column"], name_of(context))


@app.train()
def train(message: Message, context: Context) -> Message:
    learning_rate(message, name_of(context))  # A name that the plan lacks stops the run, before any rows are read.
    model = new_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    tensors = in_plans_order(model)
    x, y = rows_of(context)

    def gradient(weights: np.ndarray, batch: np.ndarray) -> np.ndarray:
        vector_to_parameters(torch.tensor(weights, dtype=torch.float32), tensors)
        return parameters_to_vector(torch.autograd.grad(loss(model, x[batch], y[batch]), tensors)).numpy()

    start = parameters_to_vector(tensors).detach().numpy()
    end, receipt = train_locally(message, context, name_of(context), start, gradient, rows=len(y))
    vector_to_parameters(torch.tensor(end, dtype=torch.float32), tensors)
    metrics = MetricRecord({"num-examples": len(y)})
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": metrics, "receipt": receipt}
    return Message(RecordDict(reply), reply_to=message)


@app.query()
def describe(message: Message, context: Context) -> Message:
    """The server draws its cohorts by these, and weighs SCAFFOLD's variates."""
    _, y = rows_of(context)
    reply = {"node": ConfigRecord({"name": name_of(context)}), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(reply), reply_to=message)
