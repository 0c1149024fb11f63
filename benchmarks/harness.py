"""What every benchmark section needs: the public data, peers, timers and tables."""

import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
COHORTVEIL = str(Path(sys.executable).with_name("cohortveil"))


def peer_python(name, *installs):
    """The interpreter of a peer's own environment. Each install is a list of requirements."""
    folder = ROOT / ".peers" / name
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for requirements in installs:
            subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
        (folder / "ready").touch()
    return str(python)


def best_seconds(job, repeats=3):
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        timings.append(time.perf_counter() - start)
    return min(timings)


def run_process(command, **options):
    """Wall seconds of a command, and the peak memory in MB of it and its children together."""
    import psutil

    start = time.perf_counter()
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, **options)
    peak = 0
    while True:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            pass
        try:
            status = process.wait(0.05)
            break
        except psutil.TimeoutExpired:
            continue
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, peak / 1e6


def markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
