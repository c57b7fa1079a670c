import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.common.errors import UsageError
from workers.common.placeholders import fill_shell
from workers.common.text import decode, parse_duration, printable

AWKWARD = st.text("ab \n'\"$`\\(){}#*;&|!中", max_size=12)
SHAPES = ["{v}", '"{v}"', "'{v}'", """"$(printf %s {v} x)\"""", """"$(printf %s "{v}" x)\""""]


@given(AWKWARD, st.sampled_from(SHAPES))
def test_a_value_reaches_the_program_as_typed_whatever_quotes_surround_it(value, shape):
    command = fill_shell(f"# it's a comment\n: \\' \"'\"; printf %s {shape}", {"v": value})
    printed = subprocess.run(["sh", "-c", command], capture_output=True, timeout=10, check=True).stdout.decode()
    assert printed == value + "x" * ("$(" in shape)


def test_no_quoting_holds_in_backticks_or_a_here_document_so_only_plain_values_go_there():
    values = {"n": 4, "v": "a $(echo ran)"}
    command = fill_shell("""cat <<'END'\nit's "{n}"\nEND\nprintf %s/ `echo {n}` $((1<<{n})) {v}""", values)
    assert subprocess.check_output(["sh", "-c", command], text=True, timeout=10) == """it's "4"\n4/16/a $(echo ran)/"""
    for template in ("cat <<-END\n{v}\n\tEND", 'echo "`echo {v}`"'):
        with pytest.raises(UsageError, match=r"\{v} cannot be quoted"):
            fill_shell(template, values)


def test_the_shells_own_braces_are_left_alone():
    template = "echo ${v} {other} | awk '{print}'"
    assert fill_shell(template, {"v": 1}) == template


@given(st.binary())
def test_any_output_can_be_stored_and_shown(data):
    shown = printable(decode(data))
    assert not any(ord(character) < 32 and character not in "\n\t" for character in shown)
    assert b"\0" not in decode(data).encode()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        (" 2 Hours\r", 7200),
        ("1h30m", 5400),
        ("1.5d", 129_600),
        ("10 min", 600),
        ("30", None),
        ("2ms", 0.002),
        ("", None),
    ],
)
def test_times_need_their_unit(text, seconds):
    span = parse_duration(text)
    assert (span and span.total_seconds()) == seconds
