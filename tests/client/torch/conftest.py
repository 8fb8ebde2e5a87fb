import pytest


@pytest.fixture(autouse=True)
def torch_is_seeded_and_on_one_thread():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param
