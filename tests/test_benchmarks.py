import sys
from collections import defaultdict

import pytest

import phevec
from benchmarks.processes import Failed, run
from benchmarks.steps import STEPS, matching, with_earlier
from phevec.jobs.cli.arguments import parser


def test_every_command_and_function_is_timed_with_arguments_that_it_takes():
    grammar, values = parser(), defaultdict(lambda: 1)
    timed = {
        grammar.parse_args(step.arguments(values)).module if step.has_command else step.line for step in STEPS.values()
    }
    assert timed == set(phevec.__all__) - {"errors"}


def test_a_chosen_step_comes_after_all_that_it_reads():
    assert with_earlier(matching(["pool"])) == ["init", "build", "train", "evaluate", "export", "validate", "pool"]
    order = list(STEPS)
    assert all(order.index(step.after) < order.index(name) for name, step in STEPS.items() if step.after)


def test_a_failed_program_still_has_its_figures_and_its_last_words():
    with pytest.raises(Failed) as failure:
        run(sys.executable, "-c", "print('working', flush=True); raise SystemExit('no | room')")
    assert failure.value.run.last_line == "no / room"
    assert failure.value.run.seconds > 0
