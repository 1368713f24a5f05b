"""Runs jobs in processes that may crash, hang or lose their GPU, without harm to the other jobs."""

import multiprocessing
import os
import signal
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from typing import NamedTuple


class Lost(NamedTuple):
    """Stands for the result of a job whose process ended or was ended."""

    kind: str
    details: str


def _serve(function, connection, parents_end):
    parents_end.close()
    os.setpgid(0, 0)  # so that the compilers which it starts end with it
    with suppress(EOFError):
        while True:
            connection.send(function(connection.recv()))


class _Worker:
    def __init__(self, function):
        self.connection, other_end = multiprocessing.Pipe()
        forking = multiprocessing.get_context("fork")
        self.process = forking.Process(target=_serve, args=(function, other_end, self.connection))
        self.process.start()
        other_end.close()

    def start(self, job, seconds):
        self.job, self.seconds, self.deadline = job, seconds, time.monotonic() + seconds
        self.connection.send(job)

    def result(self):
        if not self.connection.poll():
            return Lost("hang", f"no result after {self.seconds:g} s")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(1)
            return Lost("crash", f"the process ended with status {self.process.exitcode}")

    def stop(self):
        """Does not wait, as a GPU's driver can take long to let go of a process."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.connection.close()


def results(function, jobs, processes, seconds_per_job, deadline):
    """Yields each job with its result until the deadline. A process goes on only while its results are ``None``."""
    waiting, idle, busy = deque(jobs), [], []
    try:
        while (waiting or busy) and time.monotonic() < deadline:
            while waiting and len(busy) < processes:
                busy.append(idle.pop() if idle else _Worker(function))
                busy[-1].start(waiting.popleft(), seconds_per_job)
            soonest = min(deadline, *(worker.deadline for worker in busy))
            ready = wait([worker.connection for worker in busy], max(soonest - time.monotonic(), 0))
            for worker in [one for one in busy if one.connection in ready or one.deadline <= time.monotonic()]:
                result = worker.result()
                busy.remove(worker)
                if result is None:
                    idle.append(worker)
                else:
                    worker.stop()
                yield worker.job, result
    finally:
        for worker in idle + busy:
            worker.stop()
