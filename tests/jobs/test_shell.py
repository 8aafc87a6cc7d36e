import os
import sys
from pathlib import Path

import pexpect
import pytest

PROMPT = "phevec> "


@pytest.mark.slow
def test_the_shell_keeps_its_session_through_errors_and_an_interrupt(new_served_site):
    environment = {name: value for name, value in os.environ.items() if name != "PHEVEC_DEBUG"} | {"TERM": "dumb"}
    program = str(Path(sys.executable).with_name("phevec"))
    with pexpect.spawn(
        program, ["sql", "-c", str(new_served_site())], env=environment, encoding="utf-8", timeout=180
    ) as shell:

        def say(line, prompt=PROMPT):
            shell.sendline(line)
            shell.expect_exact(prompt)
            assert "Traceback" not in shell.before
            return shell.before

        shell.expect_exact(PROMPT)
        shell.sendline("SELECT max(a.person_id - b.person_id) AS n FROM code_event a CROSS JOIN code_event b;")
        assert shell.expect_exact([PROMPT, pexpect.TIMEOUT], timeout=2) == 1
        shell.sendintr()
        shell.expect_exact(PROMPT)
        assert "Spark" not in shell.before + say("SELECT 1;")

        say("CREATE TEMP VIEW mine AS", prompt="-> ")
        say("SELECT person_id + 1000 AS moved FROM person WHERE person_id = 42;")
        assert "Syntax error" in say("SELEC 1;")
        assert "That person has no vector" in say("SELECT * FROM similar_patients(-7);")
        assert "top INT DEFAULT 20" in say(r"\d similar_patients")
        assert "matched_controls()" in say(r"\d")
        assert "model_id" in say("DESCRIBE served_m\t;")

        shell.sendline("SELECT sum(hash(id)) FROM range(1000000000000);")
        assert shell.expect_exact([PROMPT, pexpect.TIMEOUT], timeout=5) == 1
        shell.sendintr()
        shell.expect_exact(PROMPT)
        assert "Traceback" not in shell.before

        assert "1042" in say("SELECT * FROM mine;")
        shell.sendeof()
        shell.expect(pexpect.EOF)
    assert shell.exitstatus == 0
