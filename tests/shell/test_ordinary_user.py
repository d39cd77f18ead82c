import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NOBODY = 65534


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="the suite already runs as an ordinary user")
@pytest.mark.parametrize("use", ["bubblewrap", "landlock"])
def test_the_promise_holds_for_an_ordinary_user(use):
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        env = {"HOME": home, "PATH": "/usr/local/bin:/usr/bin:/bin", "CI": os.environ.get("CI", "")}
        env["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if not path.startswith(sys.base_prefix))

        def run(*words):
            return subprocess.run(
                words, env=env, cwd=home, user=NOBODY, group=NOBODY, extra_groups=[], capture_output=True, text=True
            )

        def works(python):
            try:
                return run(python, "-c", f"import pytest, mdagent.ports; open({__file__!r})").returncode == 0
            except OSError:
                return False

        python = next(filter(works, [sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"]), None)
        if not python:
            pytest.skip("no interpreter with these packages is readable to an ordinary user")
        suites = [Path(__file__).with_name(name) for name in ("test_contract.py", "test_put_back.py")]
        done = run(python, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={home}/temp", "-k", use, *suites)
        assert done.returncode == 0, done.stdout + done.stderr
        if " passed" not in done.stdout:
            pytest.skip(f"{use} does not work for an ordinary user here")
