import pytest

from daily_support import busy_shop


@pytest.fixture
def team(tmp_path):
    with (made := busy_shop(tmp_path / "shop.db")).evolution:
        yield made
