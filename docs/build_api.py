"""Write docs/api.md from the docstrings. Run it as ``python docs/build_api.py``."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
PROPERTIES = (property, cached_property)
MODULES = ["", ".estimators", ".layers", ".trainers", ".bob", ".plot", ".distributed"]


def signature(name, value):
    """Return a call signature without annotations, which the docstring explains better."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return name
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return re.sub(r" at 0x\w+", "", f"{name}{inspect.Signature(plain)}")


def is_ours(value):
    function = getattr(value, "fget", getattr(value, "func", value))
    return (getattr(function, "__module__", None) or "").startswith("theano_wrapper")


def entry(level, name, value):
    title = name if isinstance(value, PROPERTIES) else signature(name, value)
    return f"{'#' * level} {name}\n\n```text\n{title}\n\n{inspect.cleandoc(value.__doc__)}\n```\n"


def build():
    """Return the text of the page."""
    parts, seen = ["# API reference\n\nGenerated from the docstrings by `docs/build_api.py`.\n"], {}
    for module in (import_module(f"theano_wrapper{suffix}") for suffix in MODULES):
        parts.append(f"## {module.__name__}\n")
        for name in module.__all__:
            value = getattr(module, name)
            if value in seen or not is_ours(value):
                continue
            seen[value] = name
            parts.append(entry(3, name, value))
            inherited = []
            for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
                if member_name.startswith("_") or not is_ours(member) or not member.__doc__:
                    continue
                if not (inspect.isroutine(member) or isinstance(member, PROPERTIES)):
                    continue
                key = (member_name, member.__doc__)
                if key in seen:
                    inherited.append(f"`{seen[key]}`")
                else:
                    seen[key] = f"{name}.{member_name}"
                    parts.append(entry(4, seen[key], member))
            if inherited:
                parts.append(
                    f"`{name}` also has the members described at {', '.join(inherited)}.\n"
                )
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
