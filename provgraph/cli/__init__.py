"""The command line. It translates arguments and prints; the work is in `workflows`."""
