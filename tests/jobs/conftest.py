import pytest


@pytest.fixture
def forget_token(monkeypatch):
    """Ray caches the token in each process."""
    from ray._raylet import AuthenticationTokenLoader

    for name in ("RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.setenv(name, "")  # and restored afterwards
    yield AuthenticationTokenLoader.instance().reset_cache
    AuthenticationTokenLoader.instance().reset_cache()
