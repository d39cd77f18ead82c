"""A persona: the short form (name, tone, values, bio), AIP-25's, or a mix."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from mdagent.domain.manifest.values import NUMBER, Data, Frozen, Prose, Text


class Backstory(Frozen):
    hook: str = Field("", alias="oneLineHook")
    background: str = ""
    archetypes: tuple[Text, ...] = ()
    era: str = ""
    setting: str = ""


class Voice(Frozen):
    manner: str = Field("", alias="register")
    phrases: Prose = Field((), alias="signaturePhrases")
    tonality: Prose = ()
    formality: Annotated[int, Field(ge=0, le=10), NUMBER] | None = None
    emoji: Literal["never", "sparing", "frequent"] | None = Field(None, alias="emojiUsage")
    sign_off: str = Field("", alias="signOff")


class Redirect(Frozen):
    topic: Text
    to: Text
    notes: str = ""


class Limits(Frozen):
    refuses: Prose = ()
    defers: Prose = ()
    redirects: tuple[Redirect, ...] = ()


class Persona(Frozen):
    model_config = ConfigDict(extra="allow")  # other keys are reported

    schema_: Literal["persona/v1"] = Field("persona/v1", alias="schema")
    name: str = ""
    tone: str = ""
    values: Prose = ()
    bio: str = ""  # or the body of a PERSONA.md

    title: str = ""
    description: str = ""
    version: str = ""
    extends: Text | None = None
    backstory: Backstory = Field(default_factory=Backstory.model_construct)
    voice: Voice = Field(default_factory=Voice.model_construct)
    boundaries: Limits = Field(default_factory=Limits.model_construct)
    locale: str = Field("", alias="defaultLocale")
    multilingual: tuple[Text, ...] = ()
    tags: tuple[str, ...] = ()
    metadata: Data | None = None

    def describe(self) -> str:
        """Its section of the instructions; empty if it says nothing."""
        voice, story, limits = self.voice, self.backstory, self.boundaries
        redirects = {one.topic: f"{one.topic} to {one.to}" for one in limits.redirects}
        facts = {
            "Name": self.title or self.name,
            "Tone": ", ".join(filter(None, (self.tone, voice.manner, *voice.tonality))),
            "Values": ", ".join(self.values),
            "Formality (0-10)": "" if voice.formality is None else str(voice.formality),
            "Emoji": voice.emoji or "",
            "Signature phrases": "; ".join(voice.phrases),
            "Sign-off": voice.sign_off,
            "Languages": ", ".join(filter(None, (self.locale, *self.multilingual))),
            "Archetypes": ", ".join(story.archetypes),
            "Setting": ", ".join(filter(None, (story.setting, story.era))),
            "Refuses": "; ".join(limits.refuses),
            "Defers to a specialist on": "; ".join(limits.defers),
            "Redirects": "; ".join(redirects.values()),
        }
        lines = [f"{label}: {fact.strip()}" for label, fact in facts.items() if fact.strip()]
        lines += filter(None, map(str.strip, (self.description, story.hook, story.background, self.bio)))
        return "\n".join(["Persona", *lines]) if lines else ""
