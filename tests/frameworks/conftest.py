import importlib
from pathlib import Path

import pytest

from .model import Model

CALCULATOR = str(Path(__file__).parent / "apps/calculator.py")
FRAMEWORKS = ("agent_framework", "langgraph", "openai_agents", "pydantic_ai")


@pytest.fixture(scope="session")
def session_model():
    with Model() as model, pytest.MonkeyPatch.context() as patch:
        for name, value in model.env.items():
            patch.setenv(name, value)
        yield model


@pytest.fixture
def model(session_model):
    session_model.reset()
    return session_model


def grouped(*names):
    """Each framework's tests go to one process, which starts its servers once."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]


@pytest.fixture(params=grouped(*FRAMEWORKS))
def framework(request):
    return request.param


@pytest.fixture
def desk_of(model):
    """Gives a framework's own agent with the tools of apps/effects.py. `pay` asks first."""
    return lambda name: importlib.import_module(f"{__package__}.apps.{name}_desk").desk


@pytest.fixture
def job(tmp_path):
    return str(tmp_path)
