"""Text that a workspace offers an agent: skills with the files beside them, and AGENTS.md."""

from functools import partial
from pathlib import PurePath

from mdagent.domain.manifest.document import printable
from mdagent.domain.manifest.parts import Skill
from mdagent.domain.manifest.shelf import COLLECTION, Refused, Shelf, inside
from mdagent.domain.manifest.skill import SkillHeader
from mdagent.ports.errors import ManifestError, ToolError
from mdagent.ports.files import Files

MAX_TEXT_BYTES = 64 * 1024


def workspace_skills(files: Files, workspace: PurePath) -> tuple[tuple[Skill, ...], list[str]]:
    """The skills in `.agents/skills`, and what is wrong with each one that had to be left out."""
    shelf = Shelf(files, workspace)
    skills: dict[str, Skill] = {}
    problems = []
    try:
        paths = files.find(shelf.confine(workspace / COLLECTION / "skills"), "SKILL.md")
    except Refused as refusal:
        return (), [printable(str(refusal))]
    for path in paths:
        try:
            skill = read_skill(shelf, shelf.confine(path))
        except (ManifestError, Refused) as problem:
            problems.append("\n".join(map(printable, str(problem).split("\n"))))
            continue
        if skills.setdefault(skill.name, skill) != skill:
            problems.append(printable(f"{path}: name: another skill is named '{skill.name}'. Rename one."))
    return tuple(skills.values()), problems


def project_instructions(files: Files, workspace: PurePath, problems: list[str]) -> str:
    """Adds to `problems` why a file that is there was left out."""
    named = workspace / "AGENTS.md"
    if not files.is_file(named):
        return ""
    path = inside(files, named, [files.real(workspace)])
    why = "it links outside the workspace, or to a file that is not Markdown. Copy its text into it"
    try:
        if path and is_prose(path):
            return _excerpt(files, path).strip()
    except OSError as error:
        why = f"it cannot be read ({error.strerror})"
    problems.append(printable(f"{named} is left out: {why}."))
    return ""


def is_prose(path: PurePath) -> bool:
    """AGENTS.md is often a link to another Markdown file. One to `.env` would put secrets in the prompt."""
    return path.suffix.lower() in (".md", ".mdc", ".markdown")


def read_skill(shelf: Shelf, path: PurePath) -> Skill:
    document, body = shelf.open(path)
    header = document.validate(SkillHeader)
    if shelf.workspace and shelf.workspace.is_relative_to(path.parent):
        return Skill(header.name, header.description, body.strip())  # the whole project is not one skill's files
    return Skill(header.name, header.description, body.strip(), partial(_read_beside, shelf.files, path.parent))


def _read_beside(files: Files, folder: PurePath, file: str) -> str:
    path = inside(files, folder / file, [folder])
    if path is None or any(part.startswith(".") for part in path.relative_to(folder).parts):
        raise ToolError(f"'{file}' is hidden or outside the skill's folder. Give a path that the skill mentions.")
    try:
        text = _excerpt(files, path)
    except OSError as error:
        raise ToolError(f"'{file}' cannot be read ({error.strerror}). Give a path that the skill mentions.") from None
    if "\0" in text:
        raise ToolError(f"'{file}' is not text. It is at {path}, if a command can use it.")
    return text


def _excerpt(files: Files, path: PurePath) -> str:
    raw = files.read(path, MAX_TEXT_BYTES + 1)
    text = raw[:MAX_TEXT_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return f"{text}\n\n[Cut at 64 KB. The rest is in {path}.]" if len(raw) > MAX_TEXT_BYTES else text
