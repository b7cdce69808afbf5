"""Lets `python -m provgraph` stand for the `provgraph` command."""

from provgraph.cli.app import main

if __name__ == "__main__":
    main()
