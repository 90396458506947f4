"""The top, under the driver itself: a trace's dot products against `model` and ggml."""

from dataclasses import asdict

from cocotb.task import bridge

from ...drivers import Device
from .._replay import replay
from ._bench import Bench, bench_test
from ._link import TopLink


@bench_test
async def dot_products(bench: Bench) -> None:
    link = TopLink(bench)
    await link.reset()
    results = await bridge(lambda: replay(Device(link, "cocotb"), bench.trace))()
    bench.checks = sum(result.products for result in results)
    bench.notes["replayed"] = [asdict(result) for result in results]
    for result in results:
        if result.failure:
            bench.fail(result.failure)
