"""Results as text and files. `python -m bench.report a.json b.json --chart c.svg` prints Markdown tables."""

import argparse
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .rows import Row

OURS, INVARIANT = "default", "batch_invariant"
DENSE = "dense "  # starts the name of a contender that multiplies the same weights unquantized
LOST_BELOW = 0.97  # a ratio nearer to 1 is within the noise
LONG_US = 500  # on shorter rows, a CPU peer's overhead flatters tilewright
MEMORY_BOUND = 64  # a row with fewer operations than this to a byte is judged by the bandwidth too
HEADING = f"{'row':26}{'us':>10}{'TFLOP/s':>9}{'GB/s':>7}{'peer us':>10}{'ratio':>7}  peer"


@dataclass
class Result:
    """Times are microseconds a call. Those in `variants` and `peers` come from one race, and compare."""

    row: Row
    flops: int = 0
    bytes: int = 0
    us: float | None = None
    peer: str = ""
    peer_us: float | None = None
    dense_us: float | None = None  # a reference for a quantized product, and no peer
    copy_us: float | None = None  # of a copy that moves as many bytes
    bandwidth: float | None = None  # bytes a microsecond that the GPU can read
    blueprint: str = ""
    variants: dict[str, float] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    skipped: str = ""

    @property
    def name(self) -> str:
        return self.row["name"]

    @property
    def doubt(self) -> str:
        """Why the best peer that ran may not be a strong one."""
        faults = [name for name, error in self.errors.items() if re.search("crashed|hung", error)]
        if peers := [name for name in faults if name not in (OURS, INVARIANT) and "=" not in name]:
            return f"{peers[0]} did not finish"
        is_weak = self.peer_us and self.dense_us and self.peer_us > self.dense_us
        return "slower than the dense product" if is_weak else ""

    @property
    def ratio(self) -> float | None:
        return self.peer_us / self.us if self.us and self.peer_us and not self.doubt else None

    def rivals(self) -> str:
        """The peer's name, any doubt of it, and the references."""
        parts = [f"{self.peer} ({self.doubt})" if self.doubt else self.peer]
        if self.us and self.dense_us:
            parts.append(f"the dense product takes {self.dense_us / self.us:.2f} times as long")
        if self.us and self.copy_us:
            rate = self.bytes / self.copy_us / 1e3
            parts.append(f"{self.copy_us / self.us:.0%} of a copy's bandwidth of {rate:.0f} GB/s")
        elif self.us and self.bandwidth and self.flops < MEMORY_BOUND * self.bytes:
            share = self.bytes / self.us / self.bandwidth
            parts.append(f"{share:.0%} of the read bandwidth of {self.bandwidth / 1e3:.0f} GB/s")
        return "; ".join(filter(None, parts))

    @property
    def failed(self) -> bool:
        wrong = any("WRONG" in error and "=" in name for name, error in self.errors.items())
        return wrong or INVARIANT in self.errors or not (self.us or self.skipped)

    def figures(self) -> list[str]:
        """Time, TFLOP/s, GB/s, the peer's time and the ratio."""
        rates = [self.flops / self.us / 1e6, self.bytes / self.us / 1e3] if self.us else [None, None]
        values = [self.us, *rates, self.peer_us, self.ratio]
        digits = [1, 1 if (rates[0] or 0) > 10 else 3, 0, 1, 2]
        return ["-" if x is None else f"{x:.{n}f}" for x, n in zip(values, digits, strict=True)]


def variant_lines(result: Result) -> list[str]:
    """Each other way to call tilewright, leaving out the keys on which it agrees with the default."""
    default, best_peer = set(result.blueprint.split()), min(result.peers.values(), default=0.0)
    lines = []
    for name, us in result.variants.items():
        label = " ".join(word for word in name.split() if word not in default) or "(as the default)"
        lines.append(f"{us:36.1f}{best_peer / us:33.2f}  {result.blueprint if name == OURS else label}")
    return lines


def row_lines(result: Result, verbose: bool) -> list[str]:
    errors = [f"    ! {name}: {error}" for name, error in result.errors.items()]
    if result.skipped:
        return [f"{result.name:26}skipped: {result.skipped}", *errors]
    figures = "".join(x.rjust(n) for x, n in zip(result.figures(), (10, 9, 7, 10, 7), strict=True))
    lines = [f"{result.name:26}{figures}  {result.rivals()}"]
    if verbose or set(result.variants) - {OURS, INVARIANT}:
        lines += variant_lines(result)
    if verbose or "clblast" in result.peers:
        lines.append("    " + ", ".join(f"{name} {us:.1f}" for name, us in result.peers.items()))
    return lines + errors


def by_group(results: list[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.row["group"], []).append(result)
    return groups


def spread(values: dict[str, float], worst: Any = min) -> str:
    name = worst(values, key=values.get)
    return f"{geometric_mean(values.values()):.2f} / {values[name]:.2f} ({name})"


def summary(results: list[Result]) -> str:
    """The geometric mean and the worst row, of the ratios and of whatever else was raced."""
    ratios = {x.name: x.ratio for x in results if x.ratio}
    parts = [spread(ratios)] if ratios else []
    if len(ratios) > 1:  # one row can carry a small group
        best = max(ratios, key=ratios.__getitem__)
        parts.append(f"{geometric_mean(x for name, x in ratios.items() if name != best):.2f} without {best}")
    if lost := sum(ratio < LOST_BELOW for ratio in ratios.values()):
        parts.append(f"{lost} of {len(ratios)} below {LOST_BELOW}")
    long_rows = [x.ratio for x in results if x.ratio and x.peer_us and x.peer_us >= LONG_US]
    if 0 < len(long_rows) < len(ratios):
        parts.append(f"{geometric_mean(long_rows):.2f} on the {len(long_rows)} of {LONG_US} us or more")
    if len(ratios) < len(results):
        parts.append(f"{len(results) - len(ratios)} of {len(results)} rows have no ratio")
    if shares := {x.name: x.copy_us / x.us for x in results if x.us and x.copy_us}:
        parts.append(f"share of a copy's bandwidth {spread(shares)}")
    timed = {x.name: x.variants for x in results if OURS in x.variants}
    if costs := {name: t[INVARIANT] / t[OURS] for name, t in timed.items() if INVARIANT in t}:
        parts.append(f"batch_invariant over default {spread(costs, max)}")
    forced = {name: t for name, t in timed.items() if set(t) - {OURS, INVARIANT}}
    if regrets := {name: t[OURS] / min(t.values()) for name, t in forced.items()}:
        parts.append(f"default over best blueprint {spread(regrets, max)}")
    raced = [x for x in results if x.peers and x.variants]
    for keys in raced[0].variants if raced else ():
        if "=" in keys and all(keys in x.variants for x in raced):
            parts.append(
                f"{keys} {spread({x.name: min(x.peers.values()) / x.variants[keys] for x in raced})}"
            )
    return "; ".join(parts)


def save(path: Path, title: str, machine: str, results: list[Result]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"title": title, "machine": machine, "results": [asdict(x) for x in results]}
    path.write_text(json.dumps(content, indent=1))


def load(path: Path) -> tuple[str, str, list[Result]]:
    content = json.loads(path.read_text())
    return content["title"], content["machine"], [Result(**x) for x in content["results"]]


def markdown(title: str, machine: str, results: list[Result]) -> str:
    lines = [f"### {title}", "", machine, "", "| group | ratio: mean / lowest row |", "|---|---|"]
    lines += [f"| {group} | {summary(members)} |" for group, members in by_group(results).items()]
    lines += ["", "| group | row | us | TFLOP/s | GB/s | peer's us | ratio | peer |"]
    lines += ["|---|---|--:|--:|--:|--:|--:|---|"]
    lines += [f"| {' | '.join([x.row['group'], x.name, *x.figures(), x.rivals()])} |" for x in results]
    return "\n".join(lines) + "\n"


def draw(path: Path, tables: list[tuple[str, str, list[Result]]]) -> None:
    """A panel for each table, a line for each group, and a dot for each row that has a ratio."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = [(title, by_group([x for x in results if x.ratio])) for title, _, results in tables]
    heights = [len(groups) + 1 for _, groups in panels]
    figure = Figure(figsize=(8, 0.36 * sum(heights) + 0.8), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, sharex=True, height_ratios=heights)
    for axes, (title, groups) in zip(grid[:, 0], panels, strict=True):
        labels = []
        for y, (group, members) in enumerate(groups.items()):
            ratios = [x.ratio for x in members if x.ratio]
            colours = ["#1f77b4" if ratio >= 1 else "#d95f02" for ratio in ratios]
            axes.scatter(ratios, [y] * len(ratios), c=colours, alpha=0.7, linewidths=0)
            labels.append(group)
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(groups)), labels)
        axes.set_ylim(len(groups) - 0.4, -0.6)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    grid[-1, 0].set_xlabel("the strongest peer's time over tilewright's (right of 1, tilewright is faster)")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilewright"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="JSON files that `python -m bench -o` wrote")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw")
    arguments = parser.parse_args()
    tables = [load(path) for path in arguments.results]
    print("\n".join(markdown(*table) for table in tables))
    if arguments.chart:
        draw(arguments.chart, tables)


if __name__ == "__main__":
    main()
