"""Checks tilewright on each row of a table, then races it against the strongest peer.

A ratio is the peer's time over tilewright's. Each group ends with its geometric mean and its lowest row.
"""

import argparse
import dataclasses
import math
import os
import sys
import time
from pathlib import Path

from . import report
from .rows import Settings, matches, read_table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "table",
        help="a name in bench/workloads such as matmul or rows; attention-cpu, attention-paged, census,"
        " census-cpu, random, variety or variety-quantized; or a CSV file. Commas join several",
    )
    add("only", nargs="*", help="groups or rows to run, with wildcards; by default all")
    add("--device", help="such as vulkan or opencl:1; by default cpu for the -cpu tables, and otherwise cuda")
    add("-o", "--output", type=Path, help="write the results to this JSON file")
    add("-v", "--verbose", action="store_true", help="show the blueprint and every peer's time")
    add("--quick", action="store_true", help="leave out torch.compile")
    add("--peer", dest="peers", action="append", help="race only these peers, with wildcards; repeatable")
    add("--blueprint", dest="blueprints", action="append", default=[], help="also race this one; repeatable")
    add(
        "--candidates",
        type=int,
        default=0,
        metavar="N",
        help="race N candidates, for each --blueprint if any",
    )
    add("--invariant", action="store_true", help="also race batch_invariant=True")
    add("--precision", choices=("exact", "split", "fast"), default="exact")
    add("--channels-first", action="store_true", help="of convolutions; by default channels come last")
    add("--rounds", type=int, help="samples of each finalist; by default 9, or 5 on the CPU")
    add("--threads", type=int, help="for every contender; by default TILEWRIGHT_NUM_THREADS, or all cores")
    add("--limit", type=float, default=math.inf, metavar="SECONDS", help="skip the rows not reached by then")
    add("--seed", type=int, default=0, help="of a table that is drawn at random")
    arguments = parser.parse_intermixed_args()
    arguments.device = arguments.device or ("cpu" if "-cpu" in arguments.table else "cuda")
    arguments.rounds = arguments.rounds or (5 if arguments.device == "cpu" else 9)
    arguments.peers = tuple(arguments.peers or ["torch" if arguments.table == "random" else "*"])
    arguments.blueprints = tuple(arguments.blueprints)
    return arguments


def level_the_field(threads: int | None) -> None:
    """Gives everyone the same threads. The libraries read these as they load."""
    count = threads or os.environ.get("TILEWRIGHT_NUM_THREADS") or len(os.sched_getaffinity(0))
    for library in ("TILEWRIGHT", "OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(count)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool takes longer to start than a row to compile


def main() -> int:
    started, arguments = time.monotonic(), parse_arguments()
    settings = Settings(**{x.name: getattr(arguments, x.name) for x in dataclasses.fields(Settings)})
    rows = [row for table in arguments.table.split(",") for row in read_table(table, arguments.seed)]
    for pattern in arguments.only:
        if not any(matches(row[key], [pattern]) for row in rows for key in ("group", "name")):
            sys.exit(f"{arguments.table} has no group or row named {pattern}")
    only = arguments.only or ["*"]
    rows = [row for row in rows if matches(row["group"], only) or matches(row["name"], only)]

    level_the_field(arguments.threads)
    from .worker import Supervisor

    title = f"{Path(arguments.table).stem} on {settings.device}"
    title += f", {os.environ['TILEWRIGHT_ISA']}" if "TILEWRIGHT_ISA" in os.environ else ""
    title += ", channels first" if settings.channels_first else ""
    supervisor, results = Supervisor(rows, settings, started + arguments.limit), []
    print(report.HEADING, flush=True)
    for result in supervisor.results():
        results.append(result)
        print("\n".join(report.row_lines(result, arguments.verbose)), flush=True)
        if arguments.output:
            report.save(arguments.output, title, supervisor.machine, results)
    print(f"\n{title}: {supervisor.machine}; {time.monotonic() - started:.0f} s")
    for group, members in report.by_group(results).items():
        print(f"{group:12}{report.summary(members)}")
    return any(result.failed for result in results)


if __name__ == "__main__":
    sys.exit(main())
