import signal

# A shell's background job ignores SIGINT, and so would every process that a test then sends Ctrl-C to.
signal.signal(signal.SIGINT, signal.default_int_handler)
