"""Runs one row: enters the contenders, checks each one's result, and races those that are right."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import tilewright as tw

from . import clblast, clocks, experts
from .attention import AttentionCase
from .case import DTYPES, Binder, Call, Case, Operands
from .conv import ConvCase
from .kernels import GeluCase, TileProductCase
from .matmul import MatmulCase
from .quantized import QuantizedCase
from .reductions import ReductionCase
from .report import DENSE, INVARIANT, OURS, Result
from .rows import COMPILED, Row, Settings, matches

Announce = Callable[[str, float], None]  # who runs next, and the seconds after which it counts as hung

COMPILE_SECONDS, RUN_SECONDS = 240.0, 3.0
MAX_SETS = 256  # so problems of a few hundred kilobytes stay in the last cache, for every contender alike
PEER_SLACK = 8  # peers may round between steps, and sum in 16 bits
HEAT_ROUNDS = 3
LEAST_COPY_BYTES = 30e6  # a smaller row's time is not all in moving its bytes


def make_case(row: Row, settings: Settings) -> Case:
    if "example" in row:
        return (GeluCase if row["example"] == "gelu" else TileProductCase)(row, settings)
    if "function" in row:
        return ReductionCase(row, settings)
    if "experts" in row:
        return experts.make_case(row, settings)
    if "kv_heads" in row:
        return AttentionCase(row, settings)
    if "pass" in row:
        return ConvCase(row, settings)
    return MatmulCase(row, settings) if row["b"] in DTYPES else QuantizedCase(row, settings)


def thinned(candidates: list[str]) -> list[str]:
    """Each routine's first, and then ever fewer of the rest, to reach those that the model doubts."""
    routines = [candidate.split()[0] for candidate in candidates]
    places = [*sorted(map(routines.index, set(routines))), *(round(1.25**step) - 1 for step in range(31))]
    return [candidates[place] for place in dict.fromkeys(places) if place < len(candidates)]


def variants(case: Case, operands: Operands) -> dict[str, dict[str, Any]]:
    """The ways to call tilewright on a row, by name."""
    blueprints = list(case.settings.blueprints)
    if case.settings.candidates:
        with suppress(Exception):  # the default will fail in the same way, and be reported
            plans = [case.plan(operands, blueprint=keys) for keys in blueprints or [""]]
            blueprints = [x for plan in plans for x in thinned(plan.candidates)[: case.settings.candidates]]
    options: dict[str, dict[str, Any]] = {OURS: {}}
    if case.settings.invariant:
        options[INVARIANT] = {"batch_invariant": True}
    return options | {blueprint: {"blueprint": blueprint} for blueprint in blueprints}


def compile_ahead(rows: list[Row], settings: Settings) -> None:
    """Fills the kernel cache on every core. What fails here fails again in its row, and is reported there."""

    def plans(row: Row) -> list[Callable[[], Any]]:
        with suppress(Exception):
            case = make_case(row, settings)
            operands = case.blank()
            return [partial(case.plan, operands, **forced) for forced in variants(case, operands).values()]
        return []

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row_plans in pool.map(plans, rows):
            for plan in row_plans:
                pool.submit(plan)


def compile_peer(row: Row, settings: Settings) -> None:
    """Fills PyTorch's cache. It compiles on one thread, so each row needs a process."""
    with suppress(Exception):
        case = make_case(row, settings)
        case.peers()[COMPILED](case.blank())()
    os._exit(0)


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


class Contest:
    def __init__(self, case: Case, announce: Announce) -> None:
        self.case, self.announce = case, announce
        self.on_gpu = case.device.type == "cuda"
        self.patience = RUN_SECONDS if self.on_gpu else COMPILE_SECONDS
        torch.manual_seed(0)
        first = case.random()
        self.bytes = case.traffic(first)
        wanted = math.ceil((4 if self.on_gpu else 2) * clocks.cache_bytes(case.device) / self.bytes)
        self.sets = [first] + [case.copy(first) for _ in range(min(max(wanted, 2), MAX_SETS) - 1)]
        expected = parts_of(case.reference(first))
        self.expected, self.scale = joined(expected), joined(tuple(map(case.error_scale, expected)))

    def check(self, result: Any, slack: int) -> None:
        result = self.case.comparable(joined(parts_of(result)).to(self.expected.device))
        errors = (result - self.expected).abs_().div_(self.scale)
        limit = slack * self.case.tolerance
        if not float(errors.max()) <= limit:  # a NaN fails too
            wrong = ~(errors <= limit)
            first = torch.unravel_index(wrong.flatten().to(torch.uint8).argmax().cpu(), wrong.shape)
            raise ArithmeticError(
                f"WRONG RESULT in {int(wrong.sum())} of {wrong.numel()} elements, first at "
                f"{[int(i) for i in first]}; worst error {float(errors.max()):.2g}, limit {limit:.2g}"
            )

    def laps(self) -> int:
        """How often a graph goes round the sets, so that a replay lasts a millisecond on a fast card."""
        slow_type = self.case.dtype.itemsize >= 4 and self.case.precision == "exact"
        least_seconds = max(self.case.flops / (6e13 if slow_type else 8e14), self.bytes / 3e12, 5e-6)
        return math.ceil(1e-3 / (least_seconds * len(self.sets)))

    def watch(self, name: str, wait: Callable[[], object]) -> None:
        """A kernel that hangs is noticed sooner than a library that is slow to load."""
        self.announce(name, self.patience)
        wait()
        self.announce(name, COMPILE_SECONDS)

    @cached_property
    def resident_sets(self) -> list[Operands]:
        """As many sets again, of DeviceArrays."""
        on_host = {name: tensor.cpu() for name, tensor in self.sets[0].items()}
        device = self.case.settings.device
        return [{name: tw.to_device(x, device) for name, x in on_host.items()} for _ in self.sets]

    def enter_resident(self, name: str, bind: Binder, slack: int) -> clocks.Timer:
        """No graph can hold such calls, so a run of them is timed by the wall clock."""
        calls = [bind(operands) for operands in self.resident_sets]
        pairs = [(self.resident_sets[0][name], self.sets[0][name]) for name in self.case.results]
        finish = clblast.finish if bind is clblast.bind else pairs[0][0].device.synchronize
        for out, mirror in pairs:
            poison(mirror)
            out[...] = mirror
        calls[0]()
        self.watch(name, finish)
        self.check(
            tuple(torch.from_numpy(x.numpy().view(f"i{m.itemsize}")).view(m.dtype) for x, m in pairs), slack
        )
        return clocks.wall_timer(calls, finish, self.on_gpu)

    def enter(self, name: str, bind: Binder, slack: int) -> clocks.Timer:
        calls = [bind(operands) for operands in self.sets]
        poison(tuple(self.sets[0][name] for name in self.case.results))
        result = calls[0]()
        if not self.on_gpu:
            self.check(result, slack)
            return clocks.wall_timer(calls)
        self.watch(name, torch.cuda.synchronize)
        timer, result = clocks.graph_timer(calls, self.laps())
        poison(result)
        self.watch(name, timer)
        self.check(result, slack)  # what is checked is what is timed: the replay
        return timer

    def contenders(self, result: Result) -> tuple[dict[str, Binder], dict[str, Binder]]:
        case, settings = self.case, self.case.settings
        self.announce(OURS, COMPILE_SECONDS)
        ours: dict[str, Binder] = {OURS: case.ours}
        if OURS not in result.errors:
            ours = {name: partial(case.ours, **x) for name, x in variants(case, self.sets[0]).items()}
            with suppress(Exception):
                result.blueprint = case.plan(self.sets[0]).blueprint
        peers = case.peers() | ({"clblast": clblast.bind} if settings.device.startswith("opencl") else {})
        return ours, {name: bind for name, bind in peers.items() if matches(name, settings.peers)}

    def run(self, result: Result) -> None:
        ours, peers = self.contenders(result)
        timers = {}
        for name, bind in (ours | peers).items():
            if name in result.errors:
                continue
            try:
                self.announce(name, COMPILE_SECONDS)
                is_resident = self.case.settings.is_resident and (name in ours or bind is clblast.bind)
                enter = self.enter_resident if is_resident else self.enter
                timers[name] = enter(name, bind, 1 if name in ours else PEER_SLACK)
            except Exception as error:
                result.errors[name] = describe(error)
                if self.on_gpu:
                    self.raise_if_device_lost(error)
        self.race(timers, set(peers), result)
        if self.case.is_bound_by_memory and self.bytes > LEAST_COPY_BYTES:
            result.copy_us = self.time_a_copy()

    def time_a_copy(self) -> float:
        """One that moves as many bytes, by the faster of PyTorch's copy and a kernel that only negates."""
        self.announce("a copy", COMPILE_SECONDS)
        pairs = [torch.ones(2, self.bytes // 1024 * 128, device=self.case.device) for _ in self.sets]
        ways: dict[str, list[Call]] = {
            "copy": [partial(target.copy_, source) for source, target in pairs],
            "negate": [partial(torch.neg, source, out=target) for source, target in pairs],
        }
        timers = {
            name: clocks.graph_timer(calls, self.laps())[0] if self.on_gpu else clocks.wall_timer(calls)
            for name, calls in ways.items()
        }
        return min(clocks.race(timers, self.case.settings.rounds, lambda _: None).values())

    def raise_if_device_lost(self, cause: Exception) -> None:
        try:
            tw.Device(self.case.settings.device).synchronize()
            torch.cuda.synchronize()
            torch.rand(1, device="cuda")  # a broken capture leaves the generator unusable
        except RuntimeError:
            raise cause from None

    def race(self, timers: dict[str, clocks.Timer], peers: set[str], result: Result) -> None:
        """Everyone runs in the heats. The ratio comes from a final, so the best peer is not the luckiest."""
        rounds = self.case.settings.rounds
        race = partial(clocks.race, before=lambda name: self.announce(name, self.patience))
        crowded = len(timers) > 3
        times = race(timers, min(rounds, HEAT_ROUNDS) if crowded else rounds)
        result.variants = {name: time for name, time in times.items() if name not in peers}
        result.peers = {name: time for name, time in times.items() if name in peers}
        ranked = sorted(result.peers, key=times.__getitem__)
        finalists = [name for name in ranked if not name.startswith(DENSE)][:2]
        dense = [name for name in ranked if name.startswith(DENSE)][:2]
        if crowded:
            names = OURS, *finalists, *dense
            times = race({name: timers[name] for name in names if name in timers}, rounds)
        result.us = times.get(OURS)
        result.dense_us = min((times[name] for name in dense), default=None)
        if finalists:
            result.peer = min(finalists, key=times.__getitem__)
            result.peer_us = times[result.peer]


def parts_of(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (torch.as_tensor(result),)


def joined(parts: tuple[Tensor, ...]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat([x.flatten() for x in parts])


def poison(result: Any) -> None:
    for tensor in parts_of(result):
        tensor.fill_(math.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).min)


def measure(row: Row, settings: Settings, faults: dict[str, str], announce: Announce) -> Result:
    """`faults` names the contenders that have already crashed or hung on this row."""
    result = Result(row, errors=dict(faults))
    contest = Contest(make_case(row, settings), announce)
    result.flops, result.bytes = contest.case.flops, contest.bytes
    contest.run(result)
    return result
