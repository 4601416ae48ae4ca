"""Runs a suite in forks of one process, which spares each its imports, and kills them at seeded moments.

python -m tests.killing SUITE KILLS writes `whole`, and `killed-N` folders that were resumed to the end.
"""

import multiprocessing
import random
import sys
import time
from itertools import count

import xaibench
import xaibench.harness.running.sweep


def start(suite, out, **options):
    process = multiprocessing.get_context("fork").Process(
        target=xaibench.run, args=[suite], kwargs={"out": out, **options}
    )
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join()
        assert process.exitcode == 0


def main(suite, kills):
    xaibench.harness.running.sweep.SAVE_EVERY_SECONDS = 0.05
    xaibench.run(suite, out="warm", samples=1)
    started = time.monotonic()
    finish(start(suite, "whole"))
    seconds, moments = time.monotonic() - started, random.Random(0)
    for folder in count():
        for _ in range(4):
            process = start(suite, f"killed-{folder}")
            process.join(moments.uniform(0.05, 0.7) * seconds)
            process.kill()
            process.join()
            if process.exitcode == 0:
                break
            assert process.exitcode == -9
            kills -= 1
        finish(start(suite, f"killed-{folder}"))
        if kills <= 0:
            break
    finish(start(suite, "together"), start(suite, "together"), start(suite, "together", samples=3))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
