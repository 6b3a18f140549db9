import pytest

from chat_support import AgentFramework, LangChain, LangChainMiddleware
from coevo_plugins.testing import bag_of_words
from provider_support import Provider


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def engine(evolve):
    return lambda **options: evolve(embedder=bag_of_words, **options)


@pytest.fixture(params=[LangChain, LangChainMiddleware, AgentFramework])
def framework(request, provider):
    return request.param(provider.url)


@pytest.fixture(params=[LangChain, AgentFramework])
def wrapping(request, provider):
    """The frameworks that `coevolve` wraps."""
    return request.param(provider.url)
