"""The receiver asks every node once, and combines what comes back."""

import time
from pathlib import Path
from typing import cast

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.serverapp import Grid, ServerApp

import oneshotfl

app = ServerApp()


@app.main()
def one_round(grid: Grid, context: Context) -> None:
    folder, roster = Path(str(context.run_config["output"])), str(context.run_config["roster"])
    if not folder.is_absolute():
        raise ValueError("Give --run-config \"output='FOLDER'\", with an absolute path")
    while len(nodes := list(grid.get_node_ids())) < int(context.run_config["sites"]):
        time.sleep(1)
    folder.mkdir(parents=True, exist_ok=True)
    files, requests = [], [Message(RecordDict(), node, MessageType.TRAIN) for node in nodes]
    for reply in grid.send_and_receive(requests):
        node = reply.metadata.src_node_id
        if reply.has_error():
            raise RuntimeError(f"Node {node} sent no file: {reply.error.reason}")
        files.append(folder / f"node-{node}.safetensors")
        files[-1].write_bytes(cast(bytes, reply.content["site"]["file"]))
    model = oneshotfl.combine(sorted(files), folder / "model.safetensors", roster=roster or None)
    print(f"Wrote {model.path}, with {len(model.classes)} classes from {len(files)} sites.")
