import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import test_matmul
from triskel.kernels import matmul_loops, matmul_plan

assert "ymm" not in matmul_loops.run.inspect_asm(matmul_loops.run.signatures[0])
matmul_plan._STRASSEN_FROM.update({4: 32, 8: 32, 16: 32})
for bits in (32, 64, 128):
    test_matmul.sweep(bits, 200)
    test_matmul.test_words_of_all_ones_carry_correctly(bits, 257)
"""


def test_products_are_right_without_wide_vectors(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    environment = os.environ | generic | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM]
    subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)
