"""JAX behaviour that needs a process of its own: several devices, signals, exit and an old version."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("jax")

PREAMBLE = """
import jax, jax.numpy as jnp, numpy as np, pytest, hotbin
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
"""


def run_script(script):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    result = subprocess.run([sys.executable, "-c", PREAMBLE + script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_sharded_arrays():
    run_script("""
indices = np.arange(64) % 5
count = lambda x: hotbin.bincount(x, length=5)
for axis_type in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("x",), (axis_type,))
    sharded = jax.device_put(indices, NamedSharding(mesh, P("x")))
    add_counts = jax.shard_map(lambda x: jax.lax.psum(count(x), "x"), mesh=mesh, in_specs=P("x"), out_specs=P())
    for function in (jax.jit(count), jax.jit(add_counts), add_counts):
        assert function(sharded).tolist() == np.bincount(indices).tolist()
    with pytest.raises(ValueError, match="sharded over 4 devices"):
        count(sharded)

device = jax.devices()[2]
assert count(jax.device_put(indices, device)).devices() == {device}
with jax.default_device(device):
    uncommitted = jnp.asarray(indices)
assert count(uncommitted).devices() == {device}
""")


def test_results_vary_over_the_union_of_the_mesh_axes():
    run_script("""
mesh = jax.make_mesh((2, 2), ("i", "j"), (AxisType.Auto,) * 2)
first, second = np.float32([0, 1, 1, 3]), np.float32([1, 2, 0, 3])
for call in (
    lambda x, y: hotbin.histogram2d(x, y, 2, [(0, 4), (0, 4)])[0],
    lambda x, y: hotbin.histogramdd([x, y], 2)[0],
    lambda x, y: hotbin.histogram(x, 2, (0, 4), weights=y)[0],
    lambda x, y: hotbin.histogram(x, 2, (0, y.max()))[0],
    lambda x, y: hotbin.bincount(x.astype(int), length=4, where=y > 1),
):
    def add_counts(axes):
        body = lambda x, y: jax.lax.psum(call(x, y), axes)
        return jax.shard_map(body, mesh=mesh, in_specs=(P("i"), P("j")), out_specs=P())

    expected = sum(call(x, y) for x in first.reshape(2, 2) for y in second.reshape(2, 2))
    for function in (add_counts(("i", "j")), jax.jit(add_counts(("i", "j")))):
        assert function(jnp.asarray(first), jnp.asarray(second)).tolist() == expected.tolist()
    for axis in "ij":
        with pytest.raises(ValueError, match="replicat"):
            jax.jit(add_counts(axis))(first, second)

def map_edges(value_range):
    body = lambda x: hotbin.histogram(x, 2, value_range)[1]
    return jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("i"), out_specs=P()))(first)

assert map_edges((0, 4)).tolist() == [0, 2, 4]
with pytest.raises(ValueError, match="replicat"):
    map_edges(None)
""")


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_an_interrupted_call_is_an_error_and_later_calls_work():
    run_script("""
import signal, sys
count, indices = jax.jit(lambda x: hotbin.bincount(x, length=5)), jnp.arange(5)
count(indices)
sys.unraisablehook = lambda _: None
is_armed, interrupt_count = False, 0

def interrupt(*_):
    # Raise once for each call, even if the previous call's timer also fires during it: jaxlib aborts
    # if a second handler raises while it formats the exception of any Python callback.
    global is_armed
    if is_armed:
        is_armed = False
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
for delay in np.random.default_rng(0).uniform(1e-6, 1e-4, 2000):
    try:
        is_armed = True
        signal.setitimer(signal.ITIMER_REAL, delay)
        counts = np.asarray(count(indices))
        is_armed = False
    except (KeyboardInterrupt, ValueError, jax.errors.JaxRuntimeError):
        assert not is_armed
        interrupt_count += 1
        continue
    assert counts.tolist() == [1] * 5
assert interrupt_count
""")


def test_exit_with_a_pending_launch():
    run_script("""
count, matrix = jax.jit(lambda a: hotbin.histogram(a @ a, 4, (0, 1e4))), jnp.ones((1500, 1500))
jax.block_until_ready(count(matrix))
results = [count(matrix) for _ in range(4)]
""")


def test_an_old_version_is_one_clear_error():
    run_script("""
jax.__version__ = "0.9.2"
assert hotbin.bincount([1, 2]).tolist() == [0, 1, 1]
for _ in range(2):
    with pytest.raises(ImportError, match="requires JAX 0.10 or later, but 0.9.2 is installed"):
        hotbin.bincount(jnp.arange(3))
""")
