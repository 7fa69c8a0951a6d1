import pytest

import planted


@pytest.fixture(scope="session")
def study():
    """The concept is absent from layer 0 and present in layer 1."""
    return planted.build_study()
