"""Where logins are kept."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress

_IN_HOME = (
    ".ssh", ".gnupg", ".password-store", ".netrc", ".git-credentials", ".git-credential-cache", ".vault-token",
    ".aws", ".azure", ".kube", ".docker", ".oci", ".boto", ".s3cfg", ".terraform.d/credentials.tfrc.json",
    ".pulumi/credentials.json", ".pgpass", ".my.cnf", ".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials",
    ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".gradle/gradle.properties",
    ".composer/auth.json", ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".local/share/keyrings",
    ".local/share/uv/credentials", ".claude", ".claude.json", ".codex", ".gemini", ".mozilla", "Library/Keychains",
    "Library/Cookies",
)  # fmt: skip
_IN_CONFIG = (
    "gcloud", "gh", "glab-cli", "hub", "git/credentials", "github-copilot", "op", "rclone", "doctl", "sops",
    "containers/auth.json", "pypoetry/auth.toml", "google-chrome", "chromium",
)  # fmt: skip
_VARIABLES = (
    "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG",
    "DOCKER_CONFIG", "GH_CONFIG_DIR", "GNUPGHOME", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC",
    "NPM_CONFIG_USERCONFIG", "PGPASSFILE",
)  # fmt: skip


def credential_paths(env: Mapping[str, str], home: str) -> list[str]:
    """They need not exist."""
    homes = {home}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    configs = {f"{one}/.config" for one in homes} | {env.get("XDG_CONFIG_HOME", "")}
    paths = [f"{one}/{name}" for one in homes for name in _IN_HOME]
    paths += [f"{one}/{name}" for one in configs if one for name in _IN_CONFIG]
    paths += [path for name in _VARIABLES for path in env.get(name, "").split(os.pathsep)]
    return sorted({path for path in (*paths, "/run/secrets", "/etc/shadow") if os.path.isabs(path)})
