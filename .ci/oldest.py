"""Prints pip constraints that hold each dependency to the oldest release that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = (project["optional-dependencies"][name] for name in ("dask", "hdf5", "tables"))
for requirement in (*project["dependencies"], *(one for extra in extras for one in extra)):
    if floor := re.fullmatch(r"([\w-]+)>=([\d.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
