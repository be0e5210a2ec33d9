"""An engine gives everything back, however its life ends."""

import json
import subprocess

import pytest

from support.models import CHATML, TinyModel
from support.server import BUILD

# Calls without which no engine can start, and the words that libc has for the failure made there.
VITAL_CALLS = {
    "fstat": "Input/output error",
    "pread": "Input/output error",
    "eventfd": "Too many open files",
    "pthread_create": "Resource temporarily unavailable",
    "mprotect": "Cannot allocate memory",
}
JIT_REFUSAL = "PCRE2's JIT, which needs executable memory, failed"


def life_cycle(model, mode):
    command = [BUILD / "tests" / "life_cycle", model, str(mode)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def folder_with_optional_files(path):
    """Each of them changes the tokens, so one that is passed over in silence shows."""
    folder = TinyModel.make(num_hidden_layers=1).write_folder(path)
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 2}')
    (folder / "chat_template.jinja").write_text(CHATML + "Ahoy")
    return folder


def split_gguf(path):
    TinyModel.make(["Q8_0"], num_hidden_layers=1).write_gguf(path / "m.gguf", split_max_tensors=7)
    return path / "m-00002-of-00002.gguf"


@pytest.mark.parametrize("write", [folder_with_optional_files, split_gguf])
def test_each_call_fails_in_turn(write, tmp_path):
    *trials, unharmed = life_cycle(write(tmp_path), "faults")
    assert (unharmed["call"], unharmed["sound"]["status"]) == ("", 0)
    assert unharmed["held"]["threads"] == 1
    assert {trial["call"] for trial in trials} >= {*VITAL_CALLS, "mmap", "open", "stat", "calloc"}
    for trial in trials:
        faulty = trial["faulty"]
        if trial["call"] in VITAL_CALLS:
            assert VITAL_CALLS[trial["call"]] in faulty["message"], trial
        assert "budget" not in faulty["message"], trial
        # Some calls, such as those that read the cgroup's limits, can be done without.
        assert (faulty["status"] != 0 and faulty["message"]) or faulty == unharmed["sound"], trial
        if JIT_REFUSAL in trial["sound"]["message"]:
            # PCRE2 asks once whether the process may have executable memory, and keeps the answer.
            assert trial["sound"] == faulty
            assert all(trial["held"][kind] <= most for kind, most in unharmed["held"].items())
        else:
            assert (trial["sound"], trial["held"]) == (unharmed["sound"], unharmed["held"]), trial


def test_200_rounds_hold_what_one_does(tiny_model):
    first, *rest = life_cycle(tiny_model, 200)
    assert (first["sound"]["status"], first["held"]["threads"]) == (0, 1)
    assert rest == [first] * 199
