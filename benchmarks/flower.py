"""Flower's FedAvg and FedProx beside our one round, on the same split among ten sites.

Run it in an environment of its own, with `pip install "flwr[simulation]" .`.
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from pathlib import Path

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_LOG_LEVEL": "ERROR"}

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg, FedProx
from flwr.simulation import run_simulation
from rows import Rows, load
from torch.nn import functional

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.formats.task import Task
from oneshotfl.networks import Architecture, Network

SITES, VALIDATION_ROWS, BATCH = 10, 5000, 64
RATES, PROXIMAL_WEIGHTS = (0.003, 0.01, 0.03), (0.01, 0.1)
Tensors = tuple[torch.Tensor, torch.Tensor]


def prepared(data: object) -> Tensors:
    rows = open_data(data, Task(), labelled=True)
    labels = torch.tensor([int(name) for name in rows.labels.classes])[rows.labels.indices]
    return torch.cat([batch for _, batch in rows.batches("Reading")]), labels


def lenet(arrays: ArrayRecord | None = None) -> Network:
    """With our fast kernels, so that the times compare the methods and not the code."""
    network = Network(Architecture.of("lenet", 10)).placed_on(torch.device("cpu"))
    if arrays is not None:
        network.load_state_dict(arrays.to_torch_state_dict())
    return network


client = ClientApp()


@client.train()
def one_epoch(message: Message, context: Context) -> Message:
    config, site = message.content["config"], context.node_config["partition-id"]
    x, y = torch.load(Path(config["folder"], f"{site}.pt"), mmap=True)
    network, pull = lenet(message.content["arrays"]), config.get("proximal-mu", 0)
    start = [weight.detach().clone() for weight in network.parameters()]
    optimiser = torch.optim.SGD(network.parameters(), config["rate"], momentum=0.9)
    torch.manual_seed(SITES * config["server-round"] + site)
    for rows in torch.randperm(len(y)).split(BATCH):
        optimiser.zero_grad()
        functional.cross_entropy(network(x[rows]), y[rows]).backward()
        for weight, first in zip(network.parameters(), start, strict=True) if pull else ():
            weight.grad.add_(weight.detach() - first, alpha=pull)
        optimiser.step()
    reply = {
        "arrays": ArrayRecord(network.state_dict()),
        "metrics": MetricRecord({"num-examples": len(y)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@torch.no_grad()
def accuracy(arrays: ArrayRecord, rows: Tensors) -> float:
    return float((lenet(arrays).eval()(rows[0]).argmax(1) == rows[1]).float().mean())


def with_flower(
    folder: Path, validation: Tensors, test: Tensors, options: argparse.Namespace
) -> dict:
    """The rate, then μ, and then the round to stop at are chosen on validation rows."""
    server, results = ServerApp(), {}

    def run(grid: Grid, rate: float, pull: float, rounds: int) -> dict:
        every = {"fraction_evaluate": 0, "min_available_nodes": SITES, "min_train_nodes": SITES}
        strategy = FedProx(proximal_mu=pull, **every) if pull else FedAvg(**every)
        history, scoring = [], [0.0]

        def note(_: int, arrays: ArrayRecord) -> None:
            started = time.perf_counter()
            history.append((accuracy(arrays, validation), arrays))
            scoring[0] += time.perf_counter() - started

        torch.manual_seed(0)
        first, started = ArrayRecord(lenet().state_dict()), time.perf_counter()
        config = ConfigRecord({"rate": rate, "folder": str(folder)})
        strategy.start(grid, first, rounds, train_config=config, evaluate_fn=note)
        best = max(range(len(history)), key=lambda index: history[index][0])
        return {
            "rate": rate,
            "mu": pull,
            "validation": history[best][0],
            "best_round": best,
            "arrays": (history[best][1], history[-1][1]),
            "bytes": 2 * rounds * SITES * first.count_bytes(),
            "seconds": time.perf_counter() - started - scoring[0],
        }

    @server.main()
    def main(grid: Grid, _: Context) -> None:
        for rate, pull in options.fixed or tuned(grid):
            name = f"{'FedProx' if pull else 'FedAvg'} at {rate}, {pull}"
            results[name] = found = run(grid, rate, pull, options.rounds)
            found["best"], found["last"] = (accuracy(one, test) for one in found.pop("arrays"))

    def tuned(grid: Grid) -> list[tuple[float, float]]:
        trial_rounds = options.trial_rounds
        by_rate = {rate: run(grid, rate, 0, trial_rounds)["validation"] for rate in RATES}
        rate = max(by_rate, key=by_rate.get)
        by_pull = {mu: run(grid, rate, mu, trial_rounds)["validation"] for mu in PROXIMAL_WEIGHTS}
        print(json.dumps({"by rate": by_rate, "by mu": by_pull}), flush=True)
        return [(rate, 0), (rate, max(by_pull, key=by_pull.get))]

    resources = {
        "client_resources": {"num_cpus": 1},
        "init_args": {"num_cpus": 1, "include_dashboard": False},
    }
    run_simulation(server, client, SITES, backend_config=resources)
    return results


def in_one_round(sites: list[oneshotfl.SiteData], test: Rows, folder: Path, encoder: str) -> dict:
    started = time.perf_counter()
    files = [
        oneshotfl.train(site, folder / f"{site.name}.safetensors", encoder=encoder, exact=True)
        for site in sites
    ]
    model = oneshotfl.combine(files, folder / "model")
    seconds = time.perf_counter() - started
    sent = sum(file.bytes for file in files) + len(files) * model.bytes
    return {"accuracy": oneshotfl.evaluate(model, test).accuracy, "bytes": sent, "seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=("mnist", "cifar10"))
    parser.add_argument("partition")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--trial-rounds", type=int, default=6)
    parser.add_argument(
        "--fixed", nargs=2, type=float, action="append", metavar=("RATE", "MU"), help="no tuning"
    )
    parser.add_argument("--encoders", nargs="*", default=["patches-small-v1"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)

    (x, y), test = load(options.data, "train"), load(options.data, "test")
    kept, held = slice(-VALIDATION_ROWS), slice(-VALIDATION_ROWS, None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sites = oneshotfl.split((x[kept], y[kept]), folder / "sites", partition=options.partition)
        for encoder in options.encoders:
            print(json.dumps({encoder: in_one_round(sites, test, folder, encoder)}), flush=True)
        if options.rounds:
            for index, site in enumerate(sites):
                torch.save(prepared(site), folder / f"{index}.pt")
            rows = prepared((x[held], y[held])), prepared(test)
            print(json.dumps(with_flower(folder, *rows, options)))
