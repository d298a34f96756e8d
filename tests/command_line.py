"""Runs the command as a user does."""

import os
import subprocess
import sys


def kernelgrove(*arguments, **environment):
    """With none of the shared test cluster's settings."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | environment
    own = {name: str(value) for name, value in own.items() if value is not None}
    command = [sys.executable, "-m", "kernelgrove", *map(str, arguments)]
    return subprocess.run(command, env=own, capture_output=True, text=True, timeout=600)
