"""Our chat templates, through tests/tools/render_chats.c, and transformers' beside them."""

import functools
import json
import subprocess
from dataclasses import dataclass, field

from support.server import BUILD

ARGUMENT, UNSUPPORTED, TOO_LONG = 1, 3, 7  # plim_status
HELLO = [{"role": "user", "content": "Hello"}]


@dataclass
class Rendering:
    found: bool
    text: str | None = None
    marked: list = field(default_factory=list)
    stage: str | None = None
    status: int = 0
    field: str = ""
    message: str = ""
    allocations: int = 0
    peak_bytes: int = 0

    def show_marks(self):
        """The text, with the client's stretches between guillemets."""
        data = self.text.encode()
        for start, end in reversed(self.marked):
            data = data[:start] + "«".encode() + data[start:end] + "»".encode() + data[end:]
        return data.decode()


class Renderer:
    """The driver on a model's files, for use in a `with` statement."""

    def __init__(self, model):
        command = [BUILD / "tests/render_chats", model]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0

    def render(self, template, request, capacity=1 << 17):
        """Render a dict, or JSON text. A template of None stands for the model's own."""
        if not isinstance(request, str):
            request = json.dumps(request, ensure_ascii=False, separators=(",", ":"))
        job = {"template": template, "request": request, "capacity": capacity}
        self.process.stdin.write(json.dumps(job).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line.endswith(b"\n"), f"the driver died on {template!r}"
        result = Rendering(**json.loads(line.decode(errors="replace")))
        assert result.allocations == 0
        return result

    def run(self, template, **variables):
        return self.render(template, {"messages": HELLO, "chat_template_kwargs": variables})


@functools.cache
def compile_reference(template):
    from jinja2.sandbox import SandboxedEnvironment
    from transformers.utils.chat_template_utils import _compile_jinja_template

    compiled = _compile_jinja_template(template)
    # Each template has its own environment. Let it change lists, which Kimi K2's needs.
    environment = compiled.environment
    if any(f".{name}(" in template for name in ("append", "extend", "pop", "update", "setdefault")):
        environment.is_safe_attribute = SandboxedEnvironment().is_safe_attribute
    return compiled


def reference(template, messages=HELLO, tools=None, **variables):
    """What transformers renders, given the driver's special tokens."""
    defaults = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    return compile_reference(template).render(
        messages=messages, tools=tools, **{"documents": None, **defaults, **variables}
    )
