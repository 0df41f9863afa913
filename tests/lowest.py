"""Prints pip constraints that pin each dependency of the package to the lowest release that it declares."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = [needs for extra, needs in project["optional-dependencies"].items() if not extra.startswith(("test", "bench"))]
for requirement in sum(extras, project["dependencies"]):
    name, version = re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement).groups()
    print(f"{name}=={version}")
