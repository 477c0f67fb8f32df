"""A node trains once, by its own settings, and answers every request with that same file."""

from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

import oneshotfl

app = ClientApp()


@app.train()
def send_file(message: Message, context: Context) -> Message:
    # Nothing is taken from the message, so the receiver cannot ask for less privacy.
    own = {name: str(value) for name, value in context.node_config.items()}
    file = Path(own["file"])
    if not file.exists():
        oneshotfl.train(
            own["data"], file, site=own["site"], task=own.get("task"), key=own.get("key")
        )
    return Message(
        RecordDict({"site": ConfigRecord({"file": file.read_bytes()})}), reply_to=message
    )
