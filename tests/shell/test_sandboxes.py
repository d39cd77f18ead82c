import sys

import pytest

from mdagent.adapters.shell import seatbelt
from mdagent.adapters.shell.policy import Policy
from mdagent.adapters.shell.sandboxes import SANDBOXES
from mdagent.ports.errors import ConfigError


async def test_none_is_waived_and_still_withholds_keys(plain):
    plain.env["GATEWAY"] = "material"
    assert (await plain.open().protection()).confinement == "waived"
    result = await plain.run("touch ../new; git config a.b c; echo $GATEWAY")
    assert (result.code, result.output, result.notes) == (0, "\n", "")


async def test_a_named_sandbox_that_does_not_work_is_missing_and_another_stands_in(machine):
    protection = await machine.open(use="seatbelt").protection()
    assert (protection.confinement, protection.detail) == ("missing", "seatbelt does not work here: it needs macOS")
    assert (await machine.run("touch ../new")).code == 1


@pytest.mark.parametrize("machine", ["landlock"], indirect=True)
@pytest.mark.parametrize(("version", "confinement"), [(6, "sandbox"), (5, "missing"), (0, "missing")])
async def test_auto_falls_back_to_landlock_if_it_is_new_enough(machine, mocker, version, confinement):
    broken = machine.write("../bin/bwrap", "#!/bin/sh\necho 'no user namespaces' >&2; exit 1\n")
    broken.chmod(0o755)
    mocker.patch("mdagent.adapters.shell.bubblewrap._PROGRAMS", str(broken.parent))
    mocker.patch("mdagent.adapters.shell.kernel.landlock_version", return_value=version)
    protection = await machine.open(use="auto").protection()
    assert protection.confinement == confinement
    assert {6: "landlock", 5: "too old", 0: "no user namespaces"}[version] in protection.detail
    assert ".git/config" in (await machine.run("git config a.b c")).notes


def test_a_relative_path_in_the_settings_is_refused():
    with pytest.raises(ConfigError, match="'data' is relative"):
        SANDBOXES["auto"](writable=["data"])


async def test_our_virtualenv_leaves_the_path_unless_it_is_the_projects(plain, monkeypatch):
    for prefix, expected in ((plain.root / "ours", "/users/venv/bin:/bin "), (plain.ws / ".venv", None)):
        monkeypatch.setattr(sys, "prefix", str(prefix))
        plain.env |= {"PATH": f"{prefix}/bin:/users/venv/bin:/bin", "VIRTUAL_ENV": str(prefix)}
        plain.open()
        output = (await plain.run('printf "$PATH $VIRTUAL_ENV"')).output
        assert output == (expected or f"{plain.env['PATH']} {prefix}")


def test_the_seatbelt_profile_denies_after_it_allows_and_holds_no_path():
    odd = '/work/a") (allow default'
    policy = Policy(writable=(odd,), hidden=("/h/.ssh",), frozen=("/w/.agents",), pinned=("/w/.git",), temp="/t")
    *parameters, _, profile = seatbelt.arguments(policy)
    assert parameters == [f"-DP0={odd}", "-DP1=/t", "-DP2=/w/.agents", "-DP3=/w/.git", "-DP4=/h/.ssh"]
    assert profile.splitlines()[:2] == ["(version 1)", "(deny default)"]
    assert profile.splitlines()[-5:] == [
        '(allow file-write* (subpath (param "P0")))',
        '(allow network-bind network-inbound network-outbound (subpath (param "P1")))',
        '(deny file-write* (subpath (param "P2")))',
        '(deny file-write-unlink (literal (param "P3")))',
        '(deny file-read* file-write* (subpath (param "P4")))',
    ]
    assert "remote ip" not in profile
    online = seatbelt.arguments(Policy(network=True))[-1]
    assert "remote ip" in online
    assert online.count("(") == online.count(")")
