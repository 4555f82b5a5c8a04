"""A fixed slice of the fuzzer of programs, and the fuzzer's own parts."""

import re
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint

import fuzz_programs
from fusewright._torch.backend import compile_graph
from program_fuzzing.generator import program_for
from program_fuzzing.outcomes import Outcome
from program_fuzzing.programs import Line, Program
from program_fuzzing.shrinking import shrunk
from program_fuzzing.verdicts import judge

SEEDS = 15
SEEDS_A_TEST = 5
LEAF = "run.tensor(0, (n, m), torch.float32, requires_grad=True)"


def lines(*texts):
    return tuple(Line(*reversed(text.split(" = ", 1))) for text in texts)


UPDATE = Program(
    sizes=((3, 4),),
    setup=lines(f"b0 = {LEAF} * 1", "a1 = b0[1:]"),
    body=lines("v0 = a1 * 2", "a1.add_(1)", "v2 = v0.t()", "v3 = v2.sin()", "v4 = v3 + 1"),
    outputs=lines("o0 = v2", "o1 = v4", "o2 = v0"),
    roots=lines("o1"),
)


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_A_TEST))
def test_random_programs(quick_executor, first):
    outcomes = []
    for seed in range(first, first + SEEDS_A_TEST):
        verdict = judge(program_for(seed).script(), quick_executor, compile_graph)
        command = f"python tools/fuzz_programs.py {seed} 1 --device {quick_executor}"
        assert verdict.outcome is not Outcome.DIFFERENT, f"{verdict}; `{command}` shrinks it"
        outcomes.append(verdict.outcome)
    assert outcomes.count(Outcome.SAME) > SEEDS_A_TEST // 2


def test_a_seed_gives_one_program():
    assert program_for(7) == program_for(7) != program_for(8)


def changing_outputs(change):
    return lambda module, _: lambda *inputs: [change(output) for output in module(*inputs)]


def updating_copies(module, _):
    return lambda *inputs: module(*(x.clone() for x in inputs))


def cosine_for_sine(module, _):
    for node in module.graph.find_nodes(op="call_method", target="sin"):
        node.target = "cos"
    module.recompile()
    return module


@pytest.mark.parametrize(
    ("backend", "label", "aspect"),
    [
        (changing_outputs(lambda x: x * 1.0001), "o1", "values"),
        (changing_outputs(lambda x: x * torch.nan), "o1", "values"),
        (changing_outputs(torch.Tensor.double), "o1", "type"),
        (changing_outputs(torch.Tensor.contiguous), "o1", "strides"),
        (changing_outputs(torch.clone), "o2", "sharing"),
        (changing_outputs(lambda x: 2 * x - x.detach()), "b0", "gradient"),
        (updating_copies, "b0", "values"),
    ],
)
def test_a_wrong_backend_is_caught(backend, label, aspect):
    verdict = judge(UPDATE.script(), "cpu", backend)
    assert verdict.outcome is Outcome.DIFFERENT
    assert (f"{label} of call 0", aspect) in verdict.differences


def test_rounding_is_no_difference():
    def in_float64(module, _):
        return lambda *inputs: [output.float() for output in module(*(x.double() for x in inputs))]

    cancelling = replace(UPDATE, body=lines("v0 = a1.sin() + 1000 - 1000"), outputs=lines("o1 = v0"))
    assert judge(cancelling.script(), "cpu", in_float64).outcome is Outcome.SAME


@pytest.mark.parametrize(
    ("change", "outcome"), [("a1.add_(1)", Outcome.REFUSED), ("a1.data.add_(1)", Outcome.SPOILED)]
)
def test_a_program_that_changes_what_eager_mode_saved_is_set_aside(change, outcome):
    program = replace(UPDATE, body=lines("v0 = a1.sin()"), outputs=lines("o1 = v0"), changes=lines(change))
    assert judge(program.script(), "cpu", compile_graph).outcome is outcome


@pytest.mark.parametrize(
    ("first", "outcome"), [("torch.maximum(a1, a1)", Outcome.SPOILED), ("a1.clone()", Outcome.DIFFERENT)]
)
def test_only_a_change_of_what_eager_mode_saved_excuses_a_gradient(first, outcome):
    def recomputing(module, _):
        return lambda *inputs: checkpoint(module, *inputs, use_reentrant=False)

    body = lines(f"v0 = {first}", "v1 = v0.abs()")
    program = replace(UPDATE, body=body, outputs=lines("o1 = v1"), changes=lines("a1.data.add_(1)"))
    assert judge(program.script(), "cpu", recomputing).outcome is outcome
    assert judge(program.script(), "cpu", changing_outputs(lambda x: x * 2)).outcome is Outcome.DIFFERENT


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("complex64", "a1.sin()"),
        ("uint32", "a1.flip(0)"),
        ("float32", "a1.to(torch.float32).view(torch.half)"),
    ],
)
def test_a_wrong_result_of_another_type_is_caught(cpu_executor, dtype, text):
    setup = lines(f"a1 = run.tensor(0, (n, m), torch.{dtype})")
    script = replace(UPDATE, setup=setup, body=lines(f"v0 = {text}"), outputs=lines("o1 = v0")).script()
    assert judge(script, "cpu", compile_graph).outcome is Outcome.SAME
    verdict = judge(script, "cpu", changing_outputs(lambda x: x.roll(1)))
    assert ("o1 of call 0", "values") in verdict.differences and verdict.outcome is Outcome.DIFFERENT


@pytest.mark.parametrize("body", [("v0 = -a1", "v1 = v0.angle()"), ("a1.neg_()", "v1 = a1.angle()")])
def test_eager_modes_sign_of_a_negated_zero_excuses_nothing_else(cpu_executor, body):
    setup = lines("a1 = torch.ones(n, m, dtype=torch.complex64)")
    script = Program(sizes=((5, 7),), setup=setup, body=lines(*body), outputs=lines("o1 = v1")).script()
    negates_exactly = (-torch.ones(64, dtype=torch.complex64)).imag.signbit().all()
    expected = Outcome.SAME if negates_exactly else Outcome.UNSIGNED
    assert judge(script, "cpu", compile_graph).outcome is expected
    assert judge(script, "cpu", changing_outputs(torch.abs)).outcome is Outcome.DIFFERENT


def test_a_fault_of_tracing_is_set_aside():
    program = replace(UPDATE, body=lines("v0 = a1 + torch.compiler.is_compiling()"), outputs=lines("o1 = v0"))
    assert judge(program.script(), "cpu", "eager").outcome is Outcome.INHERITED


def test_an_overlap_on_a_later_call_is_not_excused():
    program = Program(
        sizes=((2, 2), (2, 2)),
        setup=lines("a0 = torch.zeros(n, m)", "a1 = a0[:] if call else torch.zeros(n, m)"),
        body=lines("a0.add_(1)", "v1 = a1 * 2"),
        outputs=lines("o0 = v1"),
    )
    assert judge(program.script(), "cpu", "aot_eager").outcome is Outcome.DIFFERENT


def test_a_failure_shrinks_to_a_script_that_runs(tmp_path, monkeypatch, cpu_executor):
    def fails(candidate):
        script = candidate.script()
        return ".sin()" in script and judge(script, "cpu", cosine_for_sine).outcome is Outcome.DIFFERENT

    small = shrunk(replace(UPDATE, sizes=((33, 16), (33, 16))), fails)
    assert (small.body, small.sizes, small.roots) == (lines("v3 = a1.sin()"), ((2, 4),), ())
    path = tmp_path / "failure.py"
    path.write_text(small.script())
    monkeypatch.setattr(sys, "argv", [str(path)])
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(path), run_name="__main__")
    assert not ending.value.code


def test_the_time_limit_still_prints_the_totals(tmp_path):
    command = [sys.executable, fuzz_programs.__file__, "0", "1000", "--seconds", "0.1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.fullmatch(r"in all: \d+ compared, \d+ set aside \(.*\), 0 different, in \d+ s\n", done.stdout)
