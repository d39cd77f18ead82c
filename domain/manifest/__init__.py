"""AGENT.md and the files that it refers to: parsed, validated, merged and composed."""
