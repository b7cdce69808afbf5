"""`python -m tests.readers.capped LOG...` reads logs with little memory, and prints how it went."""

import json
import os
import resource
import sys

import numpy as np
import pytest

CAP_BYTES = 2 << 30


def cap_memory():
    """Cap what may be allocated, used or not, as on a machine of two cores."""
    os.cpu_count = lambda: 2
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    with pytest.raises(MemoryError):
        np.empty(CAP_BYTES, np.uint8)


def outcome(log):
    import provgraph as pg

    try:
        return f"{pg.read_trace(log).ledger.records} records"
    except pg.InputError as error:
        return str(error)
    except MemoryError:
        return "out of memory"


if __name__ == "__main__":
    cap_memory()
    print(json.dumps([outcome(log) for log in sys.argv[1:]]))
