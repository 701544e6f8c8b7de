"""Files of samples. Each line is a row of a table, with the microseconds that some blueprints took on it."""

import json
import lzma
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import report
from ..rows import Row

FOLDER = Path(__file__).parent
TRAINING, HELD_OUT = FOLDER / "h100-training.jsonl.xz", FOLDER / "h100-held-out.jsonl.xz"


@dataclass
class Sample:
    row: Row
    us: dict[str, float]


def read(path: Path) -> list[Sample]:
    with lzma.open(path, "rt") as file:
        return [Sample(**json.loads(line)) for line in file]


def add(path: Path, results: list[Path]) -> None:
    """Appends what `python -m bench --candidates N -o` wrote."""
    samples = [
        Sample(x.row, {blueprint: round(us, 2) for blueprint, us in x.variants.items() if "=" in blueprint})
        for file in results
        for x in report.load(file)[2]
    ]
    with lzma.open(path, "at") as file:
        file.writelines(json.dumps(asdict(x)) + "\n" for x in samples if len(x.us) > 1)
