"""Measures rows in a child process, so that a contender that crashes or hangs costs only its own place."""

import dataclasses
import multiprocessing
import os
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch

import tilewright as tw

from . import clocks, contest
from .report import Result
from .rows import Row, Settings, is_expression

STARTUP, AHEAD, SETUP = "start-up", "compiling ahead", "set-up"
MAX_FAULTS = 4  # in one row


def machine(settings: Settings) -> str:
    description = tw.Device(settings.device).description
    return f"{description}; PyTorch {torch.__version__}, {torch.get_num_threads()} threads"


def work(pipe: Connection, rows: list[Row], settings: Settings, faults: dict[str, str], ahead: bool) -> None:
    def announce(name: str, seconds: float) -> None:
        pipe.send(("running", (name, seconds)))

    try:
        settings = dataclasses.replace(settings, device=tw.Device(settings.device))
        pipe.send(("machine", machine(settings)))
        on_gpu = settings.device != "cpu" and torch.cuda.is_available()
        if on_gpu:
            torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        bandwidth = clocks.read_bandwidth() if on_gpu else None
        if ahead:
            announce(AHEAD, 2 * contest.COMPILE_SECONDS)
            contest.compile_ahead(rows, settings)
        for row in rows:
            announce(SETUP, contest.COMPILE_SECONDS)
            if on_gpu:
                torch.cuda.empty_cache()
            result = contest.measure(row, settings, faults, announce)
            pipe.send(("result", dataclasses.replace(result, bandwidth=bandwidth)))
            faults = {}
    except Exception as error:
        pipe.send(("fault", contest.describe(error)))
    os._exit(0)  # tearing down a lost device can hang


def compile_peers(rows: list[Row], settings: Settings) -> None:
    """Side by side, and before anything is timed."""
    if not settings.compiles_peers:
        return
    fork = multiprocessing.get_context("fork").Process
    compiled = [row for row in rows if "function" in row or "experts" in row or is_expression(row)]
    compilers = [
        fork(target=contest.compile_peer, args=(row, settings)) for row in compiled[: os.cpu_count()]
    ]
    deadline = time.monotonic() + contest.COMPILE_SECONDS
    for compiler in compilers:
        compiler.start()
    for compiler in compilers:
        compiler.join(max(0.0, deadline - time.monotonic()))
        compiler.kill()


class Supervisor:
    def __init__(self, rows: list[Row], settings: Settings, deadline: float) -> None:
        self.rows, self.settings, self.deadline = list(rows), settings, deadline
        self.machine = ""
        self.faults: dict[str, str] = {}
        self.ahead = settings.device != "cpu"

    def results(self) -> Iterator[Result]:
        compile_peers(self.rows, self.settings)
        while self.rows and time.monotonic() < self.deadline:
            yield from self.run_worker()
        while self.rows:
            yield self.finish_row(Result(self.rows[0], errors=self.faults, skipped="out of time"))

    def run_worker(self) -> Iterator[Result]:
        """Forking spares each worker the import of PyTorch; this process must never touch the GPU."""
        pipe, far_end = multiprocessing.Pipe(duplex=False)
        arguments = (far_end, self.rows, self.settings, self.faults, self.ahead)
        worker = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        worker.start()
        far_end.close()
        self.ahead = False
        name, seconds = STARTUP, contest.COMPILE_SECONDS
        content: Any
        try:
            while self.rows:
                spoke = pipe.poll(max(0.0, min(seconds, self.deadline - time.monotonic())))
                if not spoke and time.monotonic() >= self.deadline:
                    return
                try:
                    kind, content = pipe.recv() if spoke else ("fault", f"hung for {seconds} s")
                except EOFError:
                    worker.join()
                    kind, content = "fault", f"crashed with status {worker.exitcode}"
                if kind == "fault":
                    yield from self.blame(name, content)
                    return
                if kind == "running":
                    name, seconds = content
                elif kind == "machine":
                    self.machine = content
                else:
                    yield self.finish_row(content)
        finally:
            worker.kill()
            worker.join()

    def blame(self, name: str, reason: str) -> Iterator[Result]:
        if name == STARTUP:
            raise SystemExit(reason)
        hopeless = name == SETUP or name in self.faults or len(self.faults) == MAX_FAULTS
        self.faults[name] = reason
        if hopeless:
            yield self.finish_row(Result(self.rows[0], errors=self.faults))

    def finish_row(self, result: Result) -> Result:
        self.rows, self.faults = self.rows[1:], {}
        return result
