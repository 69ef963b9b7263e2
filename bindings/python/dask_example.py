"""Dask on this executor: as the local scheduler, and inside the workers of a cluster."""

import asyncio

import dask
from distributed import Client, Scheduler, Worker

import futuretask


@dask.delayed
def square(n: int) -> int:
    return n * n


def sum_of_squares() -> object:
    return dask.delayed(sum)([square(n) for n in range(100)])


def locally() -> object:
    with futuretask.ThreadPoolExecutor(4) as executor:
        return dask.compute(sum_of_squares(), scheduler=executor)[0]


async def on_a_cluster(executor: futuretask.ThreadPoolExecutor) -> object:
    quiet = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with (
        Scheduler(port=0, **quiet) as scheduler,
        Worker(scheduler.address, nthreads=4, executor=executor, **quiet),
        Client(scheduler.address, asynchronous=True) as client,
    ):
        return await client.compute(sum_of_squares())


if __name__ == "__main__":
    print(locally(), asyncio.run(on_a_cluster(futuretask.ThreadPoolExecutor(4))))
