import signal

# A shell's `&` and nohup ignore these, and so would every process that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_modifyitems(items):
    """Place and route takes as long as half of the rest, so one worker starts on it at once."""
    items.sort(key=lambda item: "become_a_bitstream" not in item.name)
