"""The rule of `fuse`: the same values, types, shapes and effects as the plain function."""

import warnings

import numpy as np

import fusewright as fw

# Relative to the largest magnitude in an array, by the bytes of a real element.
TOLERANCES = {1: 0.13, 2: 1e-2, 4: 2e-5, 8: 1e-11}


def on_host(array) -> np.ndarray:
    if hasattr(array, "detach"):
        array = array.detach().cpu().resolve_conj()
        return (array.float() if str(array.dtype) == "torch.bfloat16" else array).numpy()
    return np.asarray(array.get() if hasattr(array, "get") else array)


def leaves(value, path=""):
    """Gives (path, leaf) for all that a nest holds. A container is a leaf too, so its type is compared."""
    yield path, value
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    elif hasattr(value, "__dict__") and not callable(value) and not hasattr(value, "dtype"):
        for name, item in vars(value).items():
            yield from leaves(item, f"{path}.{name}")


def assert_same(got, want, *, least_scale=0.0, tolerance=0.0):
    ours, theirs = dict(leaves(got)), dict(leaves(want))
    assert list(ours) == list(theirs)
    for path, b in theirs.items():
        a = ours[path]
        assert type(a) is type(b), f"{path}: {type(a)} for {type(b)}"
        if not hasattr(b, "dtype") and not isinstance(b, float | complex):
            assert isinstance(b, tuple | list | dict) or hasattr(b, "__dict__") or a == b, path
            continue
        facts = [(getattr(x, "dtype", None), np.shape(x), getattr(x, "weak_type", None)) for x in (a, b)]
        assert facts[0] == facts[1], f"{path}: {facts}"
        width = getattr(getattr(b, "real", b), "itemsize", 8)
        a, b = on_host(a), on_host(b)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b, path)
            continue
        a, b = (x.astype(np.result_type(x.dtype, np.float64)) for x in (a, b))
        scale = max(np.abs(b[np.isfinite(b)]).max(initial=0), least_scale)
        np.testing.assert_allclose(a, b, 0, max(TOLERANCES[width], tolerance) * scale, err_msg=path)


def sharing(nest) -> list[tuple[str, str]]:
    """Lists the pairs of arrays in a nest that share an element."""
    found = [(path, x) for path, x in leaves(nest) if type(x) is np.ndarray or getattr(x, "is_cpu", False)]
    arrays = [(path, on_host(x)) for path, x in found]
    return [(p, q) for k, (p, a) in enumerate(arrays) for q, b in arrays[:k] if np.shares_memory(a, b)]


def compare(function, make_arguments, fused=None, **options) -> dict[str, int]:
    """Calls both on equal arguments, and checks results and arguments. Gives what was left to the library."""
    ours, theirs, before = make_arguments(), make_arguments(), fw.stats()["fallbacks"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # kernels do not warn of NaN or of overflow
        want = function(*theirs)
        got = (fused or fw.fuse(function))(*ours)
    assert_same((got, ours), (want, theirs), **options)
    assert sharing((got, ours)) == sharing((want, theirs))
    return {name: n for name, n in fw.stats()["fallbacks"].items() if n != before.get(name)}
