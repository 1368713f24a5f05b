"""Runs many generated kernels on a target: ``python -m tests.tle.generated --target cpu --count 1000``."""

import argparse
import faulthandler
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

import tle

from .compare import IMPORTS, Finding, compare
from .kernels import generate
from .shrink import shrink

_SECONDS_PER_KERNEL = 300


def examine(seed, target, shrink_seconds):
    """Runs in a worker. Returns the kernel of a seed, shrunk if it fails, and its finding."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", tle.KernelWarning)
    faulthandler.dump_traceback_later(_SECONDS_PER_KERNEL + shrink_seconds, exit=True)
    case = generate(seed)
    finding = compare(case, target)
    if finding and shrink_seconds:
        # The rest of a finding names lines and values, which change as the kernel does.
        case = shrink(case, lambda smaller: (compare(smaller, target) or ())[:2] == finding[:2], shrink_seconds)
        finding = compare(case, target) or finding
    faulthandler.cancel_dump_traceback_later()
    return case, finding


def outcomes(seeds, options, jobs):
    """A kernel that ends its worker is a finding too."""
    while seeds:
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"))
        try:
            for future in [pool.submit(examine, seed, options.target, options.shrink) for seed in seeds]:
                yield future.result()
                seeds = seeds[1:]
        except BrokenProcessPool:
            suspects, seeds = seeds[:jobs], seeds[jobs:]
            if jobs > 1:
                yield from outcomes(suspects, options, jobs=1)
            else:
                yield generate(suspects[0]), Finding(options.target, "crash", "the process died or hung")
        finally:
            pool.shutdown(cancel_futures=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.tle.generated", description=__doc__)
    parser.add_argument("--target", default="cpu", help="check, cpu, sim or cuda; or one to compile for, like cuda:90")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds, in place of --start and --count")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--shrink", type=float, default=30, help="seconds spent on shrinking each failure")
    options = parser.parse_args()

    deadline, tally = time.monotonic() + options.seconds, Counter()
    seeds = options.seeds or range(options.start, options.start + options.count)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("TRITON_CACHE_DIR", cache)
        for case, finding in outcomes(seeds, options, options.jobs):
            tally[f"{finding.target}: {finding.kind}" if finding else "agree"] += 1
            if finding:
                print(f"=== seed {case.seed}, grid {case.grid}, on {finding.target}: {finding.kind}")
                print(finding.details, IMPORTS + case.source, sep="\n\n", flush=True)
            if time.monotonic() > deadline:
                break
    for outcome, count in tally.most_common():
        print(f"{count:6} {outcome}")
    return tally.keys() != {"agree"}


if __name__ == "__main__":
    sys.exit(main())
