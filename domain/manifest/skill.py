"""The header of a SKILL.md, or an inline skill."""

from pydantic import AliasChoices, ConfigDict, Field

from mdagent.domain.manifest.values import Frozen


class SkillHeader(Frozen):
    model_config = ConfigDict(extra="ignore")  # AIP-3 allows any key, as skills are shared between runtimes

    name: str = Field(
        validation_alias=AliasChoices("name", "id"),
        max_length=64,
        pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$",
        description="Use lowercase letters, digits and dashes",
    )
    description: str = Field(min_length=1, max_length=1024)


class InlineSkill(SkillHeader):
    body: str = Field("", validation_alias=AliasChoices("body", "instructions"))
