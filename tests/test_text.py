import subprocess

from hypothesis import given
from hypothesis import strategies as st

from workers.text import decode, fill_shell, printable

AWKWARD = st.text("ab \n'\"$`\\(){}#*;&|!中", max_size=12)
SHAPES = ["{v}", '"{v}"', "'{v}'", """"$(printf %s {v} x)\"""", """"$(printf %s "{v}" x)\""""]


@given(AWKWARD, st.sampled_from(SHAPES))
def test_a_value_reaches_the_program_as_typed_whatever_quotes_surround_it(value, shape):
    command = fill_shell(f"# it's a comment\n: \\' \"'\"; printf %s {shape}", {"v": value})
    printed = subprocess.run(["sh", "-c", command], capture_output=True, timeout=10, check=True).stdout.decode()
    assert printed == value + "x" * ("$(" in shape)


def test_the_shells_own_braces_are_left_alone():
    template = "echo ${v} {other} | awk '{print}'"
    assert fill_shell(template, {"v": 1}) == template


@given(st.binary())
def test_any_output_can_be_stored_and_shown(data):
    shown = printable(decode(data))
    assert not any(ord(character) < 32 and character not in "\n\t" for character in shown)
    assert b"\0" not in decode(data).encode()
