"""Plays seeded scenarios on a real JDK and on this library, and fails if anything observable differs.

usage: run.py JAVA LIBRARY_DIR [SCENARIOS]
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def sizes(rng):
    core = rng.randint(0, 3)
    return core, rng.randint(max(core, 1), 4)


def scenario(seed):
    """Lines of an operation and five numbers. A task is named by how many were submitted before it."""
    rng = random.Random(seed)
    yield "new", *sizes(rng), rng.choice([-1, 0, 1, 2, 4]), rng.randint(0, 3), rng.choice([0, 60])
    tasks = 0
    for _ in range(rng.randint(5, 40)):
        weights = {"submit": 40, "finish": 22, "cancel": 12, "remove": 3, "resize": 8, "policy": 3, "prestart": 2}
        weights |= {"shutdown": 2, "stop": 1, "drain": 1}
        [operation] = rng.choices(list(weights), list(weights.values()))
        if operation == "submit" or not tasks:
            yield "submit", rng.randint(0, 1), int(rng.random() < 0.2)
            tasks += 1
        elif operation == "resize":
            yield operation, *sizes(rng)
        elif operation == "policy":
            yield operation, rng.randint(0, 3)
        else:
            yield operation, rng.randrange(tasks), rng.randint(0, 1)
    for ending in ("shutdown", "stop"):
        yield (ending,)
        for task in range(tasks):
            yield "finish", task


def main():
    java, library = sys.argv[1:3]
    count = int(sys.argv[3]) if len(sys.argv) > 3 else 2000
    steps = [(seed, " ".join(map(str, (*step, 0, 0, 0, 0, 0)[:6]))) for seed in range(count) for step in scenario(seed)]
    script = "".join(line + "\n" for _, line in steps)
    with tempfile.TemporaryDirectory() as scratch:
        player = f"{scratch}/play"
        flags = [
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            f"-I{HERE}/../../include",
            f"-L{library}",
            f"-Wl,-rpath,{library}",
        ]
        subprocess.run(["cc", HERE / "play.c", "-o", player, *flags, "-lfuturetask"], check=True)
        theirs, ours = (
            subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True, timeout=200).stdout
            for command in ([java, HERE / "Play.java"], [player])
        )
    rows = list(zip(steps, theirs.splitlines(), ours.splitlines(), strict=True))
    failed = sorted({seed for (seed, _), expected, actual in rows if expected != actual})
    for (seed, line), expected, actual in rows:
        if failed and seed == failed[0]:
            print(f"{line:24} {expected}" + ("" if expected == actual else f"\n{'  but here':24} {actual}"))
    print(f"{count - len(failed)} passed, {len(failed)} failed")
    sys.exit(bool(failed))


main()
