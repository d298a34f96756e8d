import pytest
from kernelgrove.verify import Verifier, VerifySettings, gpu_count


@pytest.fixture(scope="package", params=["cpu", "cuda"] if gpu_count() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(scope="package")
def verifier(device):
    with Verifier(VerifySettings(device=device, timeout_s=4)) as shared:
        yield shared
