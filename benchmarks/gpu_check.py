"""The tests and benchmarks that need a real GPU, as one command that needs no network: `make gpu-check`.

Each part is a process with a time limit of its own. The tests run side by side, and then the benchmarks one
at a time. The results are rewritten every second, so they are complete up to wherever the check was stopped.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil
import synthetic
import torch

from visionrig.errors import UserError
from visionrig.system.processes import usable_cores
from visionrig.system.storage import write_text
from visionrig.training.devices import choose_device

ROOT = Path(__file__).parents[1]
TESTS = ("tasks", "compile", "parallel", "resume", "precision", "augment")  # as in `@pytest.mark.device`
TEST_SECONDS = 150
# With the tests' limit, all but the last add up to less than 9 minutes.
BENCHMARKS = {
    "epoch": (["training.py", "epoch"], "cifar", 70),
    "loader": (["loader.py", "pad_crop", "reflect_jitter"], "cifar", 35),
    "photos": (["photos.py"], "photos", 45),
    "annotated": (["annotated.py"], "its own", 45),
    "finetuning": (["finetuning.py"], "its own", 75),
    "accuracy": (["training.py", "50", "65"], "cifar-100-python", 85),
    "speedrun": (["training.py", "cifar10"], "cifar-10-batches-py", 30),
    "record": (["training.py", "record"], "cifar-10-batches-py", 500),
}
ON_REQUEST = {"record"}  # It compiles for minutes.
SLOWER = {"cuda": 1, "mps": 3, "cpu": 3}  # the factor on every limit


@dataclass
class Part:
    name: str
    command: list[str]
    limit: float
    environment: dict[str, str] = field(default_factory=dict)
    note: str = ""
    status: str = "not run"
    seconds: float = 0.0
    process: psutil.Popen | None = None

    def start(self, out: Path) -> None:
        environment = os.environ | self.environment | {"RESULTS_FILE": str(out / f"{self.name}.jsonl")}
        with (out / f"{self.name}.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
            self.process = psutil.Popen(self.command, cwd=ROOT, env=environment, **streams)
        self.status, self._started = "running", time.monotonic()

    def watch(self) -> None:
        self.seconds = round(time.monotonic() - self._started, 1)
        if (code := self.process.poll()) is not None:
            self.status = "failed" if code else "passed"
        elif self.seconds > self.limit:
            self.stop("timed out")

    def stop(self, status: str) -> None:
        with suppress(psutil.Error):
            for each in (*self.process.children(recursive=True), self.process):
                with suppress(psutil.Error):
                    each.kill()
        self.process.wait()
        self.status = status

    def record(self, out: Path) -> dict:
        rows = []
        with suppress(FileNotFoundError, ValueError):  # The last line may be half written.
            for line in (out / f"{self.name}.jsonl").read_bytes().splitlines():
                rows.append(json.loads(line))
        return {"status": self.status, "seconds": self.seconds, "note": self.note, "results": rows}


def test_parts(device: str, scratch: Path) -> list[Part]:
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", f"--device={device}"]
    texts = {str(file): file.read_text("utf-8") for file in sorted(ROOT.glob("tests/**/test_*.py"))}
    parts = []
    for name in TESTS:
        # Only the part's own files are collected, as others import packages that this machine may lack.
        marker = f'device(part="{name}")'
        files = [file for file, text in texts.items() if marker in text]
        selection = ["-m", marker, f"--basetemp={scratch / name}", *files]
        parts.append(Part(name, [*command, *selection], TEST_SECONDS * SLOWER[device]))
    if missing := [name for name in ("pytest", "hypothesis") if not find_spec(name)]:
        for part in parts:
            part.status, part.note = "skipped", f"it needs the package {missing[0]}"
    return parts


def benchmark_parts(device: str, scratch: Path) -> list[Part]:
    """Speed does not depend on what the pixels show, so synthetic ones stand in for missing data."""
    real, small = Path(os.environ.get("VISION_DATA", scratch)).absolute(), device == "cpu"
    common = {"DEVICE": device, "BRIEF": "1", "VISIONRIG_CACHE": str(scratch / "cache")}
    parts = []
    for name, ((script, *arguments), data, limit) in BENCHMARKS.items():
        command = [sys.executable, str(ROOT / "benchmarks" / script), *arguments]
        parts.append(part := Part(name, command, limit * SLOWER[device], common | {"VISION_DATA": str(real)}))
        if data == "photos":
            found = [real / each for each in ("coco_tiny", "office_caltech") if (real / each).is_dir()]
            part.note = found[0].name if found else "synthetic photos"
            command.append(str(found[0] if found else synthetic.photos(scratch / "photos")))
        elif data == "its own":
            part.note = "synthetic photos"
        elif not small and (real / (folder := "cifar-100-python" if data == "cifar" else data)).is_dir():
            part.note = folder
        elif data == "cifar" or (small and data == "cifar-100-python"):
            part.note = "synthetic images in CIFAR-100's layout"
            part.environment["VISION_DATA"] = str(synthetic.cifar100(scratch, 400 if small else 50_000))
        else:
            part.status, part.note = (
                "skipped",
                "it needs a GPU" if small else f"it needs {data} in $VISION_DATA",
            )
    return parts


def run(parts: list[Part], at_once: int, out: Path, save) -> None:
    waiting, running = [part for part in parts if part.status == "not run"], []
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                waiting[0].start(out)
                running.append(waiting.pop(0))
            time.sleep(0.2)
            for part in running.copy():
                part.watch()
                if part.status != "running":
                    running.remove(part)
                    print(f"{part.name}: {part.status} after {part.seconds:.0f} s", flush=True)
            save()
    finally:
        for part in running:
            part.stop("interrupted")
        save()


def machine(device: str) -> dict:
    name = torch.cuda.get_device_name() if device == "cuda" else platform.processor() or platform.machine()
    return {
        "device": f"{device} ({name})",
        "gpus": torch.cuda.device_count(),
        "cores": usable_cores(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def markdown(results: dict) -> str:
    def table(*rows: tuple) -> str:
        lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
        return "\n".join(f"| {' | '.join(str(cell).replace('|', '/') for cell in line)} |" for line in lines)

    parts, remarks, figures = [], [], []
    for name, part in results["parts"].items():
        tests = [each for each in part["results"] if "test" in each]
        counts = ", ".join(f"{n} {outcome}" for outcome, n in Counter(t["outcome"] for t in tests).items())
        parts.append((name, part["status"], f"{part['seconds']:.0f}", counts or part["note"]))
        remarks += [(t["test"], t["outcome"], t["reason"]) for t in tests if t["outcome"] != "passed"]
        figures += [(each["work"], each["who"], each["text"]) for each in part["results"] if "work" in each]
    blocks = [
        "# GPU check",
        ", ".join(f"{key}: {value}" for key, value in results["machine"].items()),
        table(("Part", "Status", "Seconds", "Detail"), *parts),
        table(("Test", "Outcome", "Reason"), *remarks) if remarks else "",
        table(("Work", "Done by", "Result"), *figures) if figures else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def check(tests: list[Part], benchmarks: list[Part], facts: dict, out: Path) -> bool:
    """Returns whether no part failed."""
    parts = [*tests, *benchmarks]
    out.mkdir(parents=True, exist_ok=True)
    for part in parts:
        for suffix in ("jsonl", "log"):
            (out / f"{part.name}.{suffix}").unlink(missing_ok=True)

    def save() -> None:
        results = {"format": 1, "machine": facts, "parts": {part.name: part.record(out) for part in parts}}
        write_text(out / "results.json", json.dumps(results, indent=2) + "\n")
        write_text(out / "results.md", markdown(results))

    run(tests, usable_cores(), out, save)
    run(benchmarks, 1, out, save)
    for part in parts:
        (out / f"{part.name}.jsonl").unlink(missing_ok=True)
        if part.status == "passed":
            (out / f"{part.name}.log").unlink()
    return all(part.status in ("passed", "skipped") for part in parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=SLOWER, default="cuda", help="cpu runs the same code at small sizes"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "outputs/gpu-check", help="the results' folder")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join([*TESTS, *BENCHMARKS])}")
    args = parser.parse_args()
    if unknown := set(args.parts) - {*TESTS, *BENCHMARKS}:
        parser.error(f"There is no part '{min(unknown)}'.")
    try:
        choose_device(args.device)
    except UserError as error:
        cause = str(error).removeprefix("trainer.device=").removesuffix("Use trainer.device=auto.")
        sys.exit(f"error: {cause}On a Mac, add DEVICE=mps. Without a GPU, add DEVICE=cpu.")
    out = args.out.absolute()
    chosen = args.parts or {*TESTS, *BENCHMARKS} - ON_REQUEST
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        tests, benchmarks = (
            [part for part in plan(args.device, Path(scratch)) if part.name in chosen]
            for plan in (test_parts, benchmark_parts)
        )
        passed = check(tests, benchmarks, machine(args.device), out)
    sys.stdout.reconfigure(errors="backslashreplace")
    print("", (out / "results.md").read_text("utf-8"), sep="\n")
    print(f"Results: {out}" + ("" if passed else ", with the log of each part that did not pass"))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
