import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from mdagent.domain.manifest.define import agent_from_manifest, parse_agent_manifest
from mdagent.domain.manifest.document import read_yaml
from mdagent.ports.errors import ConfigError, ManifestError

HEAD = "---\nschema: agent/v1\nid: plain\ndescription: Helps.\nmodel: a/b\n"
CLEAN = HEAD + 'tools: [read_file, "list_dir"]\n---\nCafé.\n\n---\n\nMore.\n'


class Server(BaseModel):
    model_config = ConfigDict(extra="forbid")
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    port: int = 0


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")
    servers: dict[str, Server | None] = {}


def settings(text):
    return read_yaml(text, "config.yaml", ConfigError).validate(Settings)


def agent(extra):
    return agent_from_manifest(parse_agent_manifest(f"{HEAD}{extra}\n---\n", "x/AGENT.md"))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        "\ufeff" + CLEAN.replace("\n", "\r"),
        "\n \n" + CLEAN.replace("---\nschema", "--- \t\nschema"),
        CLEAN.replace('[read_file, "list_dir"]', "read_file, list_dir,"),
        CLEAN.replace('[read_file, "list_dir"]', "\n- read_file\n-\n- list_dir"),
        CLEAN.replace("tools:", "boundaries:\nmemory:\nautonomy:\ntools:"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved):
    assert parse_agent_manifest(saved) == parse_agent_manifest(CLEAN)


def test_only_a_whole_line_of_dashes_closes_the_header():
    parsed = parse_agent_manifest(HEAD + "boundaries:\n- |\n  a\n  ---\n  b\n---\nBody\n---\n")
    assert (parsed.frontmatter["boundaries"], parsed.body) == (["a\n---\nb\n"], "Body\n---\n")


def test_text_fields_keep_what_was_written():
    handle = agent(
        "tags: [no, 2026-01-02, 1.10, 007, true, null]\non: {turn-end: [1.0]}\npersona: {inline: {name: 007}}"
    )
    assert handle.tags == ("no", "2026-01-02", "1.10", "007", "true", "null")
    assert (handle.on["turn-end"][0].id, handle.persona.name) == ("1.0", "007")


def test_other_scalars_follow_yaml_1_2():
    assert agent("metadata: {on: off, a: 010, b: 1e3, c: 1:30, d: True, e: 0x1f, f: '1'}").metadata == {
        "on": "off", "a": 10, "b": 1000.0, "c": "1:30", "d": True, "e": 31, "f": "1",
    }  # fmt: skip


def test_commas_never_split_prose():
    assert agent("boundaries: Edit,delete").boundaries == ("Edit,delete",)
    with pytest.raises(ConfigError, match=r"servers\.a\.args: should be a list"):
        settings("servers: {a: {args: '--only a,b'}}")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("boundries: [x]", "6: boundries: unknown key. Did you mean 'boundaries'?"),
        ("boundries:", "6: boundries: unknown key"),
        ("memory:\n  semantic:\n    topk: 3", "8: memory.semantic.topk: unknown key. Did you mean 'top_k'?"),
        ("policy:\n  inline:\n    limts: []", "8: policy.inline.limts: unknown key. Did you mean 'limits'?"),
        ("policy: {inline: {grants: [{actions: [a]}]}}", "6: policy.inline.grants[0].principal: is required"),
        ("tools: [{kind: mcp, server: a, denny: [b]}]", "6: tools[0].denny: unknown key. Did you mean 'deny'?"),
        ("extends: {inline: {tols: []}}", "6: extends.inline.tols: unknown key. Did you mean 'tools'?"),
        ("tags: [a]\ntags: [b]", "7: tags: is already set on line 6"),
        ("tools:\n  - @acme/x", "7: a value cannot start with @. Put the value in quotes"),
        ("tools: [a, @acme/x]", "6: a value cannot start with @"),
        ("persona: *", "6: a value cannot start with *"),
        ("persona: *bold", "6: a value that starts with `*` reads as an alias"),
        ("persona: !!python/name:os.system", "6: a value that starts with `!`"),
        ("persona: Use when: tests fail", "6: a colon inside a value"),
        ("boundaries:\n  - Rule: none", "7: boundaries[0]: should be text, but reads as `key: value`"),
        ("tools:\n\t- a", "7: YAML does not allow tabs"),
        ("boundaries:\n  -\xa0a", "7: a no-break space"),
        ("persona: 'open\ntags: [a]", "6: this quote is never closed"),
        ("tools: [a, b\ntags: []", "6: this `[` is not closed"),
        ("autonomy:3\ntags: []", "6: expected `key: value`"),
        ("--- more", "6: a second document"),
        ("tools: false", "6: tools: should be a list"),
        ("memory: none", "6: memory: should be a mapping"),
        ("autonomy: true", "6: autonomy: should be a valid number"),
        ("autonomy: 11", "6: autonomy: should be less than or equal to 10"),
        ("traits: {wit: nan}", "6: traits.wit: should be"),
        ("version: 1.10", "6: version: has the wrong form. Write three numbers"),
        ('"\\e[2J": 1', "6: \\x1b[2J: unknown key"),
        ("source: elsewhere", "6: source: unknown key"),
    ],
)
def test_a_mistake_gets_its_file_line_and_cause(extra, message):
    with pytest.raises(ManifestError) as caught:
        agent(extra)
    assert str(caught.value).startswith(f"x/AGENT.md:{message}")


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))
REFUSED = {
    "empty": ("", "no header"),
    "unclosed": (HEAD, "never closed"),
    "blank lines counted": ("\n\n" + HEAD + "x: 1\n---\n", ":8: x: unknown key"),
    "no model": (CLEAN.replace("model: a/b\n", ""), "model: is required"),
    "no schema": (CLEAN.replace("schema: agent/v1\n", ""), "schema: is required"),
    "latin-1": (CLEAN.encode("latin-1"), ":8: the file is not UTF-8"),
    "utf-16": (CLEAN.encode("utf-16"), ":1: the file is not UTF-8"),
    "large": (CLEAN + "é" * 600_000, "larger than 1 MB"),
    "deep": (f"{HEAD}metadata: {'[' * 400_000}\n---\n", "nested more than"),
    "recursive alias": (f"{HEAD}metadata: &a {{a: *a}}\n---\n", "contains itself"),
    "endless comma list": (f"{HEAD}tools: {'a,' * 400_000}\n---\n", "should be a list"),
    "alias bomb": (f"{HEAD}{ALIAS_BOMB}---\n", "too many values"),
    "long alias": (f"{HEAD}tags: [&a {'x' * 500_000}{', *a' * 100}]\n---\n", "too many values"),
}


@pytest.mark.parametrize(("source", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_cannot_be_read_is_refused(source, cause):
    with pytest.raises(ManifestError, match=cause):
        parse_agent_manifest(source)


def test_any_model_gets_the_same_reading():
    read = settings("servers:\n  a: &a\n    env: {V: 1.10}\n    args: x, y\n    port:\n  b: {<<: *a, args: [1]}")
    assert read.servers == {"a": Server(env={"V": "1.10"}, args=["x", "y"]), "b": Server(env={"V": "1.10"}, args=["1"])}
    assert settings("# nothing yet\n") == Settings()
    with pytest.raises(ConfigError, match=r"config\.yaml:3: servers\.a\.comand: unknown key\. Did you mean 'command'"):
        settings("servers:\n  a:\n    comand: x")


@pytest.mark.parametrize("value", ["hunter2", "*hunter2", "@hunter2", "!hunter2", "a: hunter2", "'hunter2"])
def test_an_error_never_quotes_a_value(value):
    with pytest.raises(ConfigError) as caught:
        settings(f"servers:\n  a:\n    port: {value}")
    assert "hunter2" not in str(caught.value)


PIECES = ["tools", "model", "on", "policy", "skills", "extends", "inline", "ref", "<<", "&a ", "*a", "1", "null", "? "]


@given(st.lists(st.sampled_from([*PIECES, ": ", ": ", "\n", "\n  ", "- ", ", ", *"[]{}'\"|#\t\u2028"])).map("".join))
def test_any_header_gives_an_agent_or_a_located_error(extra):
    try:
        assert agent(extra).id == "plain"
    except ManifestError as error:
        assert str(error).startswith("x/AGENT.md:")
