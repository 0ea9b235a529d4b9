import pytest

from vlmchat.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "数据 folder") as opened:
        yield opened
