"""A client: plain SGD at the rate that the plan has for its name."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from task import PLAN, load_rows, loss, new_model

from mfgfl.bridges.flower import learning_rate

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
    config = message.content["config"]
    model = new_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), lr=learning_rate(message, name_of(context)))
    server = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    x, y = rows_of(context)
    for _ in range(config["local-steps"]):
        rows = slice(None) if config["batch"] == "all" else torch.randint(len(y), (config["batch"],))
        drift = torch.nn.utils.parameters_to_vector(model.parameters()) - server
        optimizer.zero_grad()
        (loss(model, x[rows], y[rows]) + PLAN["proximal"] / 2 * drift.square().sum()).backward()
        optimizer.step()
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(reply), reply_to=message)


@app.query()
def describe(message: Message, context: Context) -> Message:
    """The server draws its cohorts by these."""
    _, y = rows_of(context)
    reply = {"node": ConfigRecord({"name": name_of(context)}), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(reply), reply_to=message)
