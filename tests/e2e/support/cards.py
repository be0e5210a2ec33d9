"""Real cards' memory, and cards of any size that tests/modules/pretend_card.c plays."""

import shutil
import subprocess

from support import server as harness
from support.process import MIB
from support.server import BUILD


def used_on_card():
    """What nvidia-smi sees on every card, which owes nothing to our own measurement."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return MIB * sum(map(int, subprocess.check_output(query, text=True).split()))


def install_cards(folder, monkeypatch, *card_bytes):
    """Until the test ends, a copy of the program sees these cards as cuda:0, cuda:1 and so on."""
    if harness.PROGRAM.parent != folder:
        shutil.copy(BUILD / "tests/libpretend_card.so", folder / "libplimsoll-cuda.so")
        shutil.copy(harness.PROGRAM, folder)
        monkeypatch.setattr(harness, "PROGRAM", folder / "plimsoll")
    libraries = ":".join(map(str, BUILD.glob("libraries/usr/lib/*-linux-gnu")))
    monkeypatch.setenv("LD_LIBRARY_PATH", libraries)
    monkeypatch.setenv("PRETEND_CARD_BYTES", ",".join(map(str, card_bytes)))
