"""Have the agent fix a failing test in a scratch copy of shop/. usage: run.py [MODEL]"""

import difflib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TASK = "A test fails. Find out why and fix the code. Run the tests with: python3 -B -m unittest"


def passes(project: Path) -> bool:
    return subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=project, capture_output=True).returncode == 0


def main(model: str | None = None) -> int:
    if model:
        flags = ["--model", model]
    else:
        print("The model is scripted: it plays examples/demo/script.yaml. The loop, the tools and the store are real.")
        print("For a live one, set its key and run: make demo MODEL=anthropic/claude-opus-4-8")
        # The script's commands are known, so they may run where no sandbox works.
        flags = ["--model", f"script/{HERE / 'script.yaml'}", "--allow", "unconfined"]
    with tempfile.TemporaryDirectory(prefix="mdagent-demo-") as scratch:
        project = Path(shutil.copytree(HERE / "shop", Path(scratch, "shop")))
        print(f"\nBefore: the tests {'pass' if passes(project) else 'fail'}.\n", flush=True)
        command = [str(Path(sys.executable).with_name("mdagent")), "run", "--cwd", str(project), *flags, TASK]
        if code := subprocess.run(command, env={**os.environ, "MDAGENT_MEMORY_DB": f"{scratch}/memory.db"}).returncode:
            return code
        before, after = ((folder / "cart.py").read_text().splitlines() for folder in (HERE / "shop", project))
        print("", *difflib.unified_diff(before, after, "cart.py", "cart.py", lineterm=""), sep="\n")
        fixed = passes(project)
        print(f"\nAfter: the tests {'pass' if fixed else 'still fail'}.")
        return 0 if fixed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
