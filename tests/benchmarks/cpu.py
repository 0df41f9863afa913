"""CPU time of contenders that take turns."""

import gc
import io
import time
from statistics import median


async def race(workload, contenders, rounds, repeats=1):
    """The median seconds for one pass of the workload, by contender."""
    runs = {contender.__name__: contender(workload.chunks) for contender in contenders}
    times = {name: [] for name in runs}
    gc.collect()
    gc.freeze()  # so that a collection does not walk the peers' imports on anyone's time
    for _ in range(rounds):
        for name, run in runs.items():
            files = [io.BytesIO() for _ in range(repeats)]
            gc.collect()
            began = time.process_time()
            for file in files:
                await run(file)
            times[name].append((time.process_time() - began) / repeats)
            workload.check(files[-1].getvalue())
    return {name: median(seconds) for name, seconds in times.items()}


def ratio_of(costs, baselines):
    """Round by round, since the machine's speed changes: two medians could come from a fast round and a slow one."""
    return median(cost / baseline for cost, baseline in zip(costs, baselines, strict=True))
