"""Measure the named sections, by default all, and rewrite them in docs/benchmarks.md."""

import importlib
import os
import platform
import re
import sys

import psutil

from benchmarks.harness import ROOT

SECTIONS = (
    "studies",
    "commands",
    "deidentification",
    "extracts",
    "training",
    "outcomes",
    "auditing",
    "synthesis",
)
PAGE = ROOT / "docs" / "benchmarks.md"


def introduction():
    memory = psutil.virtual_memory().total / 2**30
    return f"""# Benchmarks

`make benchmark` regenerates this page, and `python -m benchmarks NAME` one section of it. It needs
the public data that [CONTRIBUTING](../CONTRIBUTING.md) describes, and a machine that is otherwise
idle. Measured on {os.cpu_count()} {platform.machine()} cores with {memory:.0f} GiB and no GPU, \
under Python {platform.python_version()}.
On a shared virtual machine, repeated timings can differ by a factor of two, so the ratios between
tools say more than the seconds.
"""


def measured_sections():
    parts = re.split(r"^<!-- (\w+) -->$", PAGE.read_text() if PAGE.exists() else "", flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def main(names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"No section {', '.join(unknown)}. Choose from: {', '.join(SECTIONS)}.")
    for name in names or SECTIONS:
        text = importlib.import_module(f"benchmarks.{name}").section()
        print(text, flush=True)
        sections = measured_sections() | {name: text}
        body = (f"<!-- {it} -->\n{sections[it].strip()}\n" for it in SECTIONS if it in sections)
        PAGE.write_text("\n".join([introduction(), *body]))


if __name__ == "__main__":
    main(sys.argv[1:])
