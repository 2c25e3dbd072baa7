import pytest

from tolman import kernels

_native = pytest.importorskip("tolman._native", reason="there are no kernels", exc_type=ImportError)


@pytest.fixture(scope="module", params=_native.instruction_sets())
def instruction_set(request):
    """Each of this processor's in turn. They share XLA's compiled programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "INSTRUCTION_SET", request.param)
        _native.use(request.param)
        yield request.param
    if kernels.INSTRUCTION_SET != kernels.PLAIN:
        _native.use(kernels.INSTRUCTION_SET)
