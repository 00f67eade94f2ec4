"""Running the command in processes of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path

_SEARCHED = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(_SEARCHED)}


def torchrun(*arguments, module="plotllm"):
    """Run two ranks on loopback."""
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def kill_when(condition, *arguments):
    """Start the command, and kill it without warning as soon as `condition()` holds."""
    with subprocess.Popen(
        [sys.executable, "-m", "plotllm", *map(str, arguments)], env=ENVIRONMENT
    ) as process:
        while not condition():
            assert process.poll() is None, "it finished before it could be killed"
            time.sleep(0.005)
        process.kill()
