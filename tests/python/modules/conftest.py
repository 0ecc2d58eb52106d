import pytest
import torch


@pytest.fixture(autouse=True, params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def device(request):
    """With a GPU, every test here also runs on it."""
    torch.manual_seed(1)
    torch.set_num_threads(1)
    with torch.device(request.param):
        yield request.param
