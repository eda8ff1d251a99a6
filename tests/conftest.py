import os
from pathlib import Path

import pytest
from hypothesis import settings
from shape_checks import install_shape_checks

# As the command line does, so that a busy machine does not slow the tests twentyfold.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
install_shape_checks("gausslock")


def pytest_configure():
    import torch

    # Triton reads this when it is first imported.
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Outside samples and fixtures, kept beside the checkout and not in it."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the sample files in ../shared")
    return directory


@pytest.fixture(scope="session", autouse=True)
def _home(tmp_path_factory):
    """Keep the tests' caches and records away from the user's."""
    os.environ["GAUSSLOCK_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def builtin():
    """Shared between tests: copy it before changing it."""
    from gausslock import load_model
    from gausslock.training.runtime import Runtime

    model = load_model("builtin")
    Runtime.for_model(model, "cpu")
    return model


@pytest.fixture(scope="session")
def micro(tmp_path_factory):
    """The checkpoint of an untrained model that takes a few milliseconds a step."""
    import torch

    from gausslock.models.lgm.checkpoint import create_lgm
    from gausslock.models.options import ModelOptions

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("models") / "micro.safetensors"
    create_lgm("micro", ModelOptions()).save(path)
    return path
