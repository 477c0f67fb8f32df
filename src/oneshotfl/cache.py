"""Where this machine keeps what can be fetched or computed again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("ONESHOTFL_CACHE") or Path.home() / ".cache" / "oneshotfl")
