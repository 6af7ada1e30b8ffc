import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent))

from budgeting import Sites


@pytest.fixture
def sites(tmp_path):
    return Sites(tmp_path)
