"""The simulator's end of `CocotbLink`. Simulated time stands still between calls."""

from contextlib import suppress
from multiprocessing.connection import Connection

from cocotb.task import bridge

from ...drivers import DeviceError
from ._bench import Bench, bench_test
from ._link import TopLink


@bench_test
async def serve(bench: Bench) -> None:
    link = TopLink(bench)
    await link.reset()
    await bridge(_answer_calls)(Connection(bench.settings.pipe), link)


def _answer_calls(pipe: Connection, link: TopLink) -> None:
    with pipe, suppress(EOFError, ConnectionError):  # The host's end is this bench's end.
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(link, method)(*arguments))
            except DeviceError as error:
                pipe.send(error)
