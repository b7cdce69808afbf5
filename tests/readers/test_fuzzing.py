import os
import subprocess
import sys


def test_damaged_logs_are_read_within_their_buffers(tmp_path, pytestconfig):
    # Code compiled with checks must stay out of the usual cache; unoptimised, it compiles sooner.
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.readers.fuzzing", tmp_path, "200"]
    subprocess.run(
        command, env=os.environ | settings, cwd=pytestconfig.rootpath, check=True, timeout=900
    )
