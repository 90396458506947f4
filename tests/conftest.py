import signal

# A shell's `&` and nohup ignore these, and so would every process that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_modifyitems(items):
    """The first build of the RTL takes minutes, so one worker starts on it before others wait."""
    items.sort(key=lambda item: "longest_operators_on_rtl" not in item.name)
