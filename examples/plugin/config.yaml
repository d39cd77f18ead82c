model: parrot/any
providers:
  parrot: {use: echo, greeting: "Words:"}
memory: {use: audited, path: ~/plugin-sessions.db, log: ~/plugin-prompts.log}
tools:
  word_count: {use: word-count, shortest: 2}
