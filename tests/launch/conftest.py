import pytest
from cluster_helpers import PACED


@pytest.fixture
def paced(tmp_path):
    (tmp_path / "paced.py").write_text(PACED)
    (tmp_path / "hold").touch()
    return tmp_path / "paced.py"
