"""Runs many generated kernels on a target: ``python -m tests.tle.generated --target cpu --count 1000``."""

import argparse
import os
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import partial

import torch
import triton

import tle

from .compare import IMPORTS, Finding, compare
from .kernels import generate
from .shrink import shrink
from .workers import Lost, results

#: For each kind of failure, this many kernels are printed, and this many seeds are named in the summary.
_MAX_KERNELS, _MAX_SEEDS = 3, 20


def case_of(options, seed):
    return replace(generate(seed, options.target), is_paraphrased=options.paraphrase)


def examine(options, seed):
    return compare(case_of(options, seed), options.target)


def cut_down(target, seconds, failure):
    case, finding = failure
    findings = {}

    def still_fails(smaller):
        findings[smaller] = compare(smaller, target)
        if target == "cuda":
            torch.cuda.synchronize()  # a lost context would make every cut fail, so it ends the process
        # The rest of a finding names lines and values, which change as the kernel does.
        return (findings[smaller] or ())[:2] == finding[:2]

    case = shrink(case, still_fails, seconds)
    return case, findings.get(case) or compare(case, target) or finding


def print_kernels(failures, options, deadline):
    """Each is cut down first, if time is left and its failure leaves the process alive."""
    shown = {failure: failure for failure in failures}
    seconds = min(options.shrink, (deadline - time.monotonic()) / 2)
    if seconds > 0:
        jobs = [(case, finding) for case, finding in failures if finding.kind not in ("crash", "hang")]
        job = partial(cut_down, options.target, seconds)
        for failure, smaller in results(job, jobs, options.jobs, seconds + options.timeout, deadline):
            shown[failure] = failure if isinstance(smaller, Lost) else smaller
    for case, finding in shown.values():
        print(f"=== seed {case.seed}, grid {case.grid}, num_warps {case.warps}, on {finding.target}: {finding.kind}")
        print(finding.details, IMPORTS + case.source, sep="\n\n", flush=True)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.tle.generated", description=__doc__)
    parser.add_argument("--target", default="cpu", help="check, cpu, sim or cuda; or one to compile for, like cuda:90")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds, in place of --start and --count")
    parser.add_argument("--paraphrase", action="store_true", help="say parts of each kernel in other words")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--timeout", type=float, default=90, help="seconds after which a kernel counts as hung")
    parser.add_argument("--shrink", type=float, default=30, help="seconds spent on shrinking each printed failure")
    return parser.parse_args()


def main():
    options, started = parse_options(), time.monotonic()
    deadline, agreed, failures = started + options.seconds, 0, defaultdict(dict)
    seeds = options.seeds or range(options.start, options.start + options.count)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", tle.KernelWarning)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.setdefault("TRITON_CACHE_DIR", cache)
        tempfile.tempdir = os.environ["TMPDIR"] = cache  # a process that is killed leaves its files behind
        for seed, finding in results(partial(examine, options), seeds, options.jobs, options.timeout, deadline):
            if finding is None:
                agreed += 1
                continue
            finding = Finding(options.target, *finding) if isinstance(finding, Lost) else finding
            failures[f"{finding.target}: {finding.kind}"][seed] = finding
            print(f"seed {seed} on {finding.target}: {finding.kind}", flush=True)
        elapsed = time.monotonic() - started
        first = [(seed, kind[seed]) for kind in failures.values() for seed in sorted(kind)[:_MAX_KERNELS]]
        print_kernels([(case_of(options, seed), finding) for seed, finding in first], options, deadline)

    finished = agreed + sum(map(len, failures.values()))
    print(
        f"{finished} of {len(seeds)} seeds ran on {options.target} with Triton {triton.__version__} in {elapsed:.0f} s"
    )
    print(f"{agreed:6} agree")
    for kind, found in failures.items():
        print(f"{len(found):6} {kind}; seeds", *sorted(found)[:_MAX_SEEDS])
    return bool(failures) or not agreed


if __name__ == "__main__":
    sys.exit(main())
