from cgla.drivers._runtime.lanes import Lanes
from cgla.rtl import Config
from cgla.rtl._register_map import Counter
from cgla.sim._model.link import ModelLink


def test_a_long_lists_counters_keep_their_high_words():
    class LongRunning(ModelLink):
        def read_register(self, address):
            words = {Counter.CYCLES: 1 << 26, Counter.OPS: 5, Counter.OPS + 4: 1}
            return words.get(address) or super().read_register(address)

    counters = Lanes(LongRunning(Config())).run([(0, 0)], 1000)
    assert (counters.cycles, counters.ops) == (2**26, 2**32 + 5)
