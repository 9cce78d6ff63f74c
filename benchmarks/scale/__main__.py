import signal

from benchmarks.scale import main

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the stores are deleted
    main()
