"""The C library as its users get it: from an installed prefix."""

import os
import re
import subprocess

import pytest
from tokenizers import Tokenizer

from support.models import TinyModel
from support.server import BUILD, ROOT, plimsoll

GREEDY = ["--max-tokens", 64, "--temperature", 0]
# The last field that the shorter form of a struct keeps, where that is not its first.
LAST_FIELDS = {
    "plim_plan_options": "limits",
    "plim_prompt": "length",
    "plim_request_options": "temperature",
}
SIZED_STRUCT = re.compile(r"(typedef struct (\w+) \{\n    size_t size;\n)(.*?)(\} \2;)", re.DOTALL)


def output_of(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    words = list(map(str, command))
    return subprocess.run(
        words, stdout=subprocess.PIPE, env=environment, check=True
    ).stdout.decode()


def answer(model, *flags):
    return output_of(BUILD / "plimsoll", "run", model, *GREEDY, *flags)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place, and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


def library_folder(prefix):
    return next(prefix.rglob("libplimsoll.so")).parent


def compile_with_pkg_config(prefix, source, program, *flags):
    folder = library_folder(prefix)
    found = output_of(
        "pkg-config", "--cflags", "--libs", "plimsoll", PKG_CONFIG_PATH=folder / "pkgconfig"
    )
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    output_of("cc", *strict, *flags, source, *found.split(), f"-Wl,-rpath,{folder}", "-o", program)
    return program


def test_exactly_the_headers_functions_are_exported(prefix):
    library = library_folder(prefix) / "libplimsoll.so"
    header = (prefix / "include" / "plimsoll.h").read_text()
    declared = re.findall(r"^PLIM_API [^(]*?(\w+)\(", header, re.MULTILINE)
    exported = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert sorted(exported) == sorted(declared)
    assert all(name.startswith("plim_") for name in exported)
    assert "Library soname: [libplimsoll.so.0]" in output_of("readelf", "-d", library, LC_ALL="C")


def test_the_header_is_cpp_too(prefix):
    output_of("c++", "-fsyntax-only", "-Wall", "-Werror", "-xc++", prefix / "include/plimsoll.h")


def test_nothing_installed_needs_the_checkout(prefix):
    binaries = [*(library_folder(prefix) / "plimsoll").iterdir()]
    for binary in [*binaries, library_folder(prefix) / "libplimsoll.so"]:
        needs = output_of("ldd", binary)
        assert "not found" not in needs and f"{BUILD}/" not in needs and f"{ROOT}/" not in needs


def test_the_program_runs_and_finds_its_gpu_module(prefix, tiny_model):
    program = prefix / "bin" / "plimsoll"
    reply = output_of(program, "run", tiny_model, *GREEDY, "-p", "ahoy")
    assert reply == answer(tiny_model, "-p", "ahoy") != ""
    command = [program, "plan", tiny_model, "--device", "cuda"]
    complaint = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert complaint == plimsoll(*command[1:]).stderr
    assert ("libplimsoll-cuda.so" in complaint) != (BUILD / "libplimsoll-cuda.so").exists()


def test_an_example_built_with_pkg_config(prefix, tiny_model, tmp_path):
    program = compile_with_pkg_config(prefix, ROOT / "examples/complete.c", tmp_path / "complete")
    assert output_of(program, tiny_model, "ahoy") == answer(tiny_model, "--raw", "-p", "ahoy") != ""


def test_two_engines_in_an_example_built_with_cmake(prefix, tiny_model, tmp_path):
    output_of("cmake", "-S", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    models = [tiny_model, TinyModel.make(seed=1).write_gguf(tmp_path / "other.gguf")]
    alone = [answer(model, "--device", "cpu", "-p", "Why do ships float?") for model in models]
    assert alone[0] != alone[1]
    expected = "".join(f"{model}: {reply}\n" for model, reply in zip(models, alone, strict=True))
    assert output_of(tmp_path / "two_models", *models) == expected


def shorter(name, fields):
    last = LAST_FIELDS.get(name, "")
    return re.match(rf".*?{last};", re.sub(r"/\*.*?\*/", "", fields, flags=re.DOTALL), re.DOTALL)[0]


def longer(_, fields):
    return fields + "uint64_t from_a_later_release[3];"


@pytest.mark.parametrize("change", [shorter, longer])
def test_a_program_from_another_release(change, prefix, tiny_model, tmp_path):
    header = (prefix / "include" / "plimsoll.h").read_text()
    changed, count = SIZED_STRUCT.subn(lambda m: m[1] + change(m[2], m[3]) + m[4], header)
    assert count == header.count("    size_t size;")
    (tmp_path / "plimsoll.h").write_text(changed)
    source = ROOT / "tests" / "tools" / "guarded_structs.c"
    program = compile_with_pkg_config(prefix, source, tmp_path / "program", f"-I{tmp_path}")

    output = output_of(program, tiny_model)
    assert output == output_of(BUILD / "tests" / "guarded_structs", tiny_model)
    prompt = Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode("ahoy").ids
    description, tokens = output.splitlines()
    assert description.startswith("llama 128 host 0 ")
    assert list(map(int, tokens.split()))[:-8] == prompt
