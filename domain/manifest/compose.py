"""The default composer: from a handle and its body to the agent's instructions."""

from mdagent.domain.manifest.handle import AgentHandle, Ref


def compose_instructions(handle: AgentHandle, body: str | None = None) -> str:
    sections = [(body or "").strip() or handle.description.strip()]
    if handle.persona and not isinstance(handle.persona, Ref):
        sections.append(handle.persona.describe())
    if handle.boundaries:
        rules = [f"- {rule.strip()}" for rule in handle.boundaries]
        sections.append("\n".join(["Hard rules — these MUST be followed:", *rules]))
    if handle.traits:
        scores = (f"{trait}={str(score).removesuffix('.0')}" for trait, score in handle.traits.items())
        sections.append(f"Trait scores (0-10): {', '.join(scores)}.")
    return "\n\n".join(filter(None, sections))
