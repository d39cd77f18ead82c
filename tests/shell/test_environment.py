import os

import pytest

from mdagent.adapters.shell.environment import KnownSecrets, command_environment, secret_values


@pytest.mark.parametrize(
    "name", ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "MYSQL_PWD", "db_pass", "AWS_SECRET_ACCESS_KEY", "GATEWAY"]
)
@pytest.mark.parametrize("value", ["pw-5d2c8e61f4", "/K7MDENG/bPxRfiCY", "correct-horse-battery"])
def test_a_secret_variable_is_masked_and_withheld(name, value):
    env = {name: value, "COPY": f"Bearer {value}"}
    assert secret_values(env, {"GATEWAY"}) == {value}
    assert not env.keys() & command_environment(env, {"GATEWAY"}, ["/w"], []).keys()


def test_a_password_in_a_url_is_masked_as_written_and_decoded():
    assert secret_values({"DB": "postgres://app:p%40ss-w0rd9@db/app"}, ()) == {"p%40ss-w0rd9", "p@ss-w0rd9"}


@pytest.mark.parametrize(
    "setting",
    [
        "USE_AUTH=true", "POSTGRES_PASSWORD=postgres", "SECRET_KEY=development", "MAX_TOKENS=10000000",
        "API_KEY=your-api-key-here", "SSH_KEY=/home/me/.ssh/id", "SSH_AUTH_SOCK=/tmp/ssh-X1/agent.1",
        "AUTH_URL=http://localhost:3000", "DB=postgres://postgres:postgres@db/app", "DB_PASSWORD=test_password",
    ],
)  # fmt: skip
def test_ordinary_values_are_not_masked(setting):
    assert secret_values(dict([setting.split("=")]), ()) == set()


def test_names_that_only_look_secret_are_kept():
    names = ["GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "PYTHON_KEYRING_BACKEND", "OLDPWD", "GIT_CONFIG_KEY_0"]
    assert command_environment(dict.fromkeys(names, "x"), (), ["/w"], []).keys() >= set(names)


def test_env_files_are_read_as_they_change(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/.env.local").write_text("export TOKEN='quoted-1 # x'\nSTRIPE=sk_live_4eC39HqLyjWDarjtT1zdp7dc\n")
    (tmp_path / ".env.example").write_text("TOKEN=example-12345\n")
    os.mkfifo(tmp_path / ".env.pipe")
    known = KnownSecrets({"KEY": "from-env-1"}, (), [tmp_path])
    first = {"from-env-1", "quoted-1 # x", "sk_live_4eC39HqLyjWDarjtT1zdp7dc"}
    assert known() == first
    (tmp_path / ".env").write_text("DEBUG=true\r\nNODE_ENV=development\r\nDB_PASSWORD=pw-5d2c8e61f4 # note\r\n")
    assert known() == first | {"pw-5d2c8e61f4"}
    (tmp_path / ".env").write_text('DB_PASSWORD="another-99"')
    assert known() == first | {"pw-5d2c8e61f4", "another-99"}


@pytest.mark.parametrize("name", [".env", ".envrc", "prod.env", ".dev.vars"])
def test_a_random_value_in_any_env_file_is_masked_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_text("MAPS=pk_9f3a1c77e0b24d58\nBUCKET=shop-assets-2024-prod\n")
    assert KnownSecrets({}, (), [tmp_path])() == {"pk_9f3a1c77e0b24d58"}
