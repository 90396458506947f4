import signal

# A shell's `&` and nohup ignore these, and so would every process that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
