"""Starts a script on several ranks, which meet on loopback at a port that the system picks."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
}


def torchrun(ranks, *arguments):
    """The exit status and the output. A job that hangs is stopped, and fails the test."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={ranks}", *arguments]
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(map(str, command), stdout=output, stderr=output, env=os.environ | ENVIRONMENT) as job:
            try:
                job.wait(timeout=600)
            finally:
                job.terminate()  # torchrun then stops its ranks
        output.seek(0)
        return job.returncode, output.read()
