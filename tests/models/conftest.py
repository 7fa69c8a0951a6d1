import copy

import pytest
import torch

import tiny_models
from concept_directions.models.optimized.backend import OptimizedBackend
from concept_directions.models.reference import ReferenceBackend


@pytest.fixture(params=tiny_models.CONFIGS)
def architecture(request):
    return request.param


@pytest.fixture
def model(architecture):
    return tiny_models.build_language_model(architecture)


@pytest.fixture
def llama():
    return tiny_models.build_language_model()


@pytest.fixture
def tokenizer():
    return tiny_models.build_tokenizer()


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()], scope="session")
def device(request):
    return request.param


@pytest.fixture(scope="session")
def create_optimized(device):
    """The backend gets a copy on `device`, so the original stays on the CPU as the oracle."""
    return lambda model: OptimizedBackend(copy.deepcopy(model).to(device))


@pytest.fixture(params=[ReferenceBackend, OptimizedBackend], scope="session")
def create_backend(request, device):
    return lambda model: request.param(copy.deepcopy(model).to(device))
