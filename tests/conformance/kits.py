"""The command that starts the driver of each kit in this repository."""

import sys
from pathlib import Path

KITS = {
    "python": [sys.executable, Path(__file__).with_name("python_driver.py")],
    "typescript": ["node", Path(__file__).parents[2] / "clients/typescript/test/conformance-driver.mjs"],
}
