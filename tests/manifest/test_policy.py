from datetime import UTC, datetime

import pytest

from mdagent.domain.manifest.define import define_agent
from mdagent.domain.manifest.policy import enforce, permits
from mdagent.domain.manifest.support import ensure_startable, unsupported
from mdagent.ports.errors import ManifestError


def agent(policy, **fields):
    inline = {"inline": policy} if isinstance(policy, dict) else policy
    return define_agent(id="@me/sam", description="Helps.", model="a/b", policy=inline, **fields)


def grant(action="storage:write", principal="*", scope=None, **rest):
    return {"principal": principal, "actions": [{"action": action, "scope": scope}], **rest}


@pytest.mark.parametrize(
    "given",
    [
        grant(),
        grant("storage:*"),
        grant("*"),
        grant("@agentik/actions/standard/storage-write"),
        grant("@agentik/actions-standard/storage-write"),
        grant(principal="operator://sam"),
        grant(principal={"ref": "@me/sam"}),
        grant(principal="user://current"),
        grant(ttl_seconds=86400, granted_at=datetime.now(UTC).isoformat()),
    ],
)
def test_a_grant_permits(given):
    assert permits(agent({"grants": [grant(revoked=True), given]}), "storage:write")


@pytest.mark.parametrize(
    "given",
    [
        grant("storage:read"),
        grant("storage"),
        grant("@other/actions/standard/storage-write"),
        grant(principal="operator://bob"),
        grant(principal={"name": "sam", "email": "sam@example.com"}),
    ],
)
def test_a_grant_of_something_else_leaves_it_to_the_default(given):
    assert not permits(agent({"grants": [given]}, identity="operator://bob"), "storage:write")
    assert permits(agent({"grants": [given], "default": "allow"}), "storage:write")


@pytest.mark.parametrize("default", ["allow", "deny"])
@pytest.mark.parametrize(
    ("given", "why"),
    [
        (grant(revoked=True), "revoked"),
        (grant(scope="docs/"), "the scope 'docs/'"),
        (grant(conditions=[{"kind": "ip-range", "cidr": "10.0.0.0/8"}]), "the condition 'ip-range'"),
        (grant(ttl_seconds=60), "no granted_at"),
        (grant(ttl_seconds=60, granted_at="2020-01-01T00:00:00"), "expired"),
        (grant(ttl_seconds=60, granted_at="9999-01-01T00:00:00Z"), "yet to begin"),
    ],
)
def test_a_flawed_grant_gives_nothing_and_the_error_says_why(given, why, default):
    with pytest.raises(ManifestError, match=f"the tool 'write_file' needs storage:write, but .*{why}"):
        enforce(agent({"grants": [given], "default": default}), {"write_file": ["storage:write"]})


def test_a_grant_that_cannot_be_checked_is_reported():
    assert [one.field for one in unsupported(agent({"grants": [grant(scope="docs/")]}))] == ["policy"]


def test_no_policy_permits_all_and_an_unresolved_one_nothing():
    assert (permits(agent(None), "storage:read"), permits(agent("absent"), "storage:read")) == (True, False)


def test_granted_actions_are_held_to_the_policy():
    handle = agent({}, actions={"granted": ["@agentik/actions-standard/sandbox-network-egress"]})
    with pytest.raises(ManifestError, match=r"actions\.granted needs sandbox:network-egress"):
        enforce(handle, {})


def test_a_tool_with_no_action_needs_a_grant_of_its_own():
    tools = {"update_plan": [], "weather": []}
    enforce(agent({"grants": [grant("tool:weather")]}), tools)
    with pytest.raises(ManifestError, match="'weather' needs tool:weather"):
        enforce(agent({"grants": [grant("storage:*")]}), tools)


@pytest.mark.parametrize(
    ("defaults", "left"),
    [
        ({"storage": {"read_only": True}}, ["sandbox:network-egress"]),
        ({"sandbox": {"network_egress": [], "read_only": False}}, ["storage:write", "sandbox:execute"]),
    ],
)
def test_restrictive_defaults_take_actions_away(defaults, left):
    ensure_startable(handle := agent({"grants": [grant("*")], "defaults": defaults}))
    assert [
        one for one in ("storage:write", "sandbox:execute", "sandbox:network-egress") if permits(handle, one)
    ] == left
