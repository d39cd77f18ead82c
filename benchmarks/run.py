"""Time mdagent with a scripted model, and print the tables of docs/performance.md. usage: run.py [NAME ...]"""

import asyncio
import sys

from stage import staged  # first, since it puts the tests' servers on the path

# isort: split
from features import features, wires
from growth import long, memory, start, store
from service import service

BENCHMARKS = {one.__name__: one for one in (start, features, wires, long, store, memory, service)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}.")
    for name in sys.argv[1:] or BENCHMARKS:
        with staged() as stage:
            asyncio.run(BENCHMARKS[name](stage))
