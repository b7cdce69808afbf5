import json
import os
import subprocess
import sys


def test_damaged_logs_are_read_within_their_buffers(tmp_path, pytestconfig):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.readers.fuzzing", tmp_path, "80"],
        env=os.environ | {"NUMBA_OPT": "0"},  # Unoptimised, the kernels compile sooner.
        cwd=pytestconfig.rootpath,
    )

    # Damage that was always refused at the door, or never noticed, would have tested little.
    for name, outcomes in json.loads(output).items():
        assert outcomes.get("read"), name
        assert outcomes.get("partly read") or outcomes.get("refused"), name
