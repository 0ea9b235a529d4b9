"""The import rules, and the public surface that later releases must keep."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import vlmchat
from vlmchat.cli import main
from vlmchat.types import ImageCost

ROOT = Path(vlmchat.__file__).parent
# A part imports only from its own row and the rows below.
LAYERS = [
    "__main__ __init__ __version__ cli",
    "ui",
    "api batch doctor hosting store",
    "chat sight examples markdown",
    "model",
    "reply backends",
    "engine",
    "budget prompt memory images loops",
    "families catalog numerics",
    "tokenizer tokenizer_files checkpoint hub weight_files hardware",
    "prompter settings",
    "types errors",
]
HEIGHT = {part: -index for index, row in enumerate(LAYERS) for part in row.split()}
HEAVY = {
    "torch|torchvision|transformers|triton|bitsandbytes|accelerate": ("engine/", "backends/generic/"),
    "gradio": ("ui/",),
    "awq": (),
}
FAMILY_NAMES = re.compile("internvl|internlm|smolvlm|idefics|qwen|phi-?3", re.IGNORECASE)


def sources():
    for path in sorted(ROOT.rglob("*.py")):
        yield path.relative_to(ROOT).as_posix(), ast.parse(path.read_text(encoding="utf-8"))


def imports(node):
    """The dotted names that are imported at run time, also inside functions."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_imports_point_one_way():
    upward = []
    for path, tree in sources():
        part = re.split("[/.]", path)[0]
        assert part in HEIGHT, f"give {part} a row in LAYERS"
        used = {name.split(".")[1] for name in imports(tree) if name.startswith("vlmchat.")}
        upward += [f"{path} imports {other}" for other in used if HEIGHT.get(other, 1) > HEIGHT[part]]
    assert upward == []


@pytest.mark.parametrize("packages", HEAVY)
def test_heavy_packages_stay_in_their_place(packages):
    users = {path for path, tree in sources() if any(re.match(rf"({packages})\b", name) for name in imports(tree))}
    assert [path for path in users if not path.startswith(HEAVY[packages])] == []


def test_only_a_familys_own_files_test_its_name():
    """Elsewhere a name may stand in a message or in the catalogue, but never in a comparison or an import."""
    found = []
    for path, tree in sources():
        if not path.startswith(("families/", "engine/vision/")):
            compared = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Compare | ast.MatchValue))
            found += [f"{path}: {code}" for code in (*compared, *imports(tree)) if FAMILY_NAMES.search(code)]
    assert found == []


def test_no_remote_code_runs_and_pickles_hold_only_weights():
    safe = {"trust_remote_code": "False", "weights_only": "True"}
    settings = [node for _, tree in sources() for node in ast.walk(tree) if getattr(node, "arg", None) in safe]
    assert settings and all(ast.unparse(node.value) == safe[node.arg] for node in settings)


def test_the_python_interface_is_kept():
    errors = {"VlmchatError", "InputError", "OverBudgetError", "LoadError", "GenerationError", "OutOfMemoryError"}
    assert set(vlmchat.__all__) == {"Chat", "load_image", "Budget", "Delta", "Done"} | errors
    for method in (vlmchat.Chat.budget, vlmchat.Chat.ask, vlmchat.Chat.stream):
        assert list(inspect.signature(method).parameters) == ["self", "text", "images", "options"]
    attributes = {
        vlmchat.Budget: "prompt_tokens reply_tokens context fits excess exact fixes images notices",
        vlmchat.Done: "text finish_reason prompt_tokens cached_tokens completion_tokens first_token_s tokens_per_s",
        ImageCost: "number name width height detail tiles image_tokens total_tokens",
    }
    for result, names in attributes.items():
        assert set(names.split()) <= {field.name for field in dataclasses.fields(result)} | set(dir(result))


MODEL = "--model --context --remote --remote-key --backend --quantize --device --dtype --kernels"
REPLY = "--system --max-tokens --temperature --top-p --top-k --repetition-penalty --seed --stop"
OPTIONS = {
    "serve": f"{MODEL} --host --port --data-dir --auth --api-key --allow-host --open --window",
    "budget": f"{MODEL} {REPLY} -i --image --detail --json --size --show-prompt",
    "ask": f"{MODEL} {REPLY} -i --image --detail --json",
    "batch": f"{MODEL} {REPLY} --detail --json --reference --choices -o",
    "doctor": f"{MODEL} --json",
    "quantize": "--model -o --calibration --samples --device --json",
}


@pytest.mark.parametrize("command", OPTIONS)
def test_the_command_line_is_kept(command, capsys):
    assert main([command, "--help"]) == 0
    assert set(OPTIONS[command].split()) <= set(re.findall(r"-[-\w]+", capsys.readouterr().out))
