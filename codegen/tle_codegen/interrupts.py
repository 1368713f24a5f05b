"""Lets Ctrl-C stop work that runs outside Python: native code, and other processes."""

from __future__ import annotations

import contextvars
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
Adopt = Callable[[subprocess.Popen[Any]], None]

_POLL_SECONDS = 0.05
#: How long work that was told to stop is waited for. After that, it ends in the background.
_GRACE_SECONDS = 0.5
#: For a job of ``run_in_parallel``: set once nobody waits for it.
_abandoned: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("abandoned", default=None)


def _result_of(future: Future[T]) -> T:
    """Waits in short steps, as only the main thread sees a signal, and one may arrive without waking it."""
    abandoned = _abandoned.get()
    while not (abandoned and abandoned.is_set()):
        if wait([future], _POLL_SECONDS).done:
            return future.result()
    raise KeyboardInterrupt


def run_interruptibly(work: Callable[[], T], stop: Callable[[], object]) -> T:
    """Runs ``work`` on a thread of its own. If the wait for it is interrupted, ``stop`` is called to end it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="tle-interruptible", daemon=True).start()
        return _result_of(future)
    finally:
        if not future.done():
            stop()
            wait([future], _GRACE_SECONDS)


def run_in_parallel(jobs: Iterable[Callable[[], Any]], threads: int) -> list[Any]:
    """Runs jobs in copies of the present context, and returns their results. An interrupt or an error stops all."""
    abandoned = threading.Event()

    def run(job: Callable[[], T]) -> T:
        _abandoned.set(abandoned)
        return job()

    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(contextvars.copy_context().run, run, job) for job in jobs]
        return [_result_of(future) for future in futures]
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def kill_session(process: subprocess.Popen[Any]) -> None:
    """Kills a process that was started with ``start_new_session``, and all that it has started."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_with_child(work: Callable[[Adopt], T]) -> T:
    """Runs ``work``, which hands its argument the process that it waits for. An interrupt kills that one's session.

    ``work`` starts the process too, as an interrupt in the middle of ``Popen`` would leave nothing to kill it by.
    """
    children: list[subprocess.Popen[Any]] = []
    stopped = threading.Event()

    def stop() -> None:
        stopped.set()
        for child in children:
            kill_session(child)

    def adopt(child: subprocess.Popen[Any]) -> None:
        children.append(child)
        if stopped.is_set():
            kill_session(child)

    return run_interruptibly(lambda: work(adopt), stop)
