import os
import subprocess
import sys

SCRIPT = """
from provgraph.compiled import kernel

print(kernel(lambda x: 2 * x)(21))
"""


def test_code_compiles_where_no_cache_can_be_written(tmp_path):
    # A file in a folder's place stops root too.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "script.py").write_text(SCRIPT)
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)

    output = subprocess.check_output(
        [sys.executable, tmp_path / "script.py"], env=os.environ | nowhere
    )

    assert int(output) == 42
