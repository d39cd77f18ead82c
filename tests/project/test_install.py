"""The main job, from what a user installs rather than from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "examples" / "demo"


def test_the_demo_fixes_the_failing_test_and_says_that_it_is_scripted(user):
    done = user.run(sys.executable, DEMO / "run.py")
    assert done.returncode == 0, done.stderr
    assert "scripted" in done.stdout
    assert "Before: the tests fail." in done.stdout and "After: the tests pass." in done.stdout
    assert "failed:" not in done.stderr


def test_a_wheel_holds_all_that_the_main_job_needs(user):
    uv = shutil.which("uv") or shutil.which("uv", path=ROOT / ".uv" / "bin") or pytest.skip("needs uv")
    source, target = user.root / "source", user.root / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "tests", "*.egg-info", "__pycache__"))
    subprocess.run([uv, "build", "--quiet", "--wheel", "--no-config"], cwd=source, check=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), target, "zip")
    assert sorted(path.name.split("-")[0] for path in target.iterdir()) == ["mdagent", "mdagent"]
    assert (target / "mdagent" / "py.typed").exists()

    shutil.copytree(DEMO / "shop", user.project, dirs_exist_ok=True)
    user.env["PYTHONPATH"] = str(target)
    host = f"""if True:
        import asyncio, mdagent
        async def main():
            session = await mdagent.inprocess_runtime().start(".", model="script/{DEMO}/script.yaml")
            print(mdagent.__file__, [event async for event in session.send("Fix it")][-1].reason)
            await session.close()
        asyncio.run(main())
    """
    done = user.run(sys.executable, "-c", host)
    assert done.stdout.split() == [str(target / "mdagent" / "__init__.py"), "completed"], done.stderr
    assert "// 100" in (user.project / "cart.py").read_text()
