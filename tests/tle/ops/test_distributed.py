import subprocess
import sys
from pathlib import Path


def test_sharding_rules_and_the_example_with_two_processes_on_gloo():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("sharded.py")
    done = subprocess.run([*torchrun, "--nproc-per-node=2", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "divided by keys" in done.stdout
