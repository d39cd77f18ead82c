"""What the hosted services refuse, as plain functions on a request body.

A wire is named by its provider prefix: anthropic, openai, openai-responses, mistral or openrouter. Any other name is a
plain Chat Completions server.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field

LEGAL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
MISTRAL_FIELDS = {"model", "messages", "tools", "tool_choice", "stream", "temperature", "top_p", "max_tokens"}
MISTRAL_FIELDS |= {"reasoning_effort", "prompt_cache_key"}
MISTRAL_MESSAGE_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}


class Refusal(AssertionError):
    pass


@dataclass
class Seen:
    """A request, read the same way on every wire."""

    wire: str
    body: dict
    raw: bytes = b""
    headers: dict = field(default_factory=dict)  # names in lower case
    system: str = ""
    tools: list = field(default_factory=list)
    items: list = field(default_factory=list)  # (user | image | assistant | call | result, its text or name)
    thoughts: list = field(default_factory=list)  # the reasoning that was sent back

    def of(self, kind):
        return [text for found, text in self.items if found == kind]

    results = property(lambda self: self.of("result"))
    assistant = property(lambda self: self.of("assistant"))
    user = property(lambda self: self.of("user"))
    text = property(lambda self: "\n".join([self.system] + [text for _, text in self.items]))

    def seal(self, thought):
        """A signature. Anthropic's also covers all that has been read so far, so it fails under another prefix."""
        prefix = [self.system, self.body.get("tools"), self.items] if self.wire == "anthropic" else []
        return hashlib.blake2s(json.dumps([self.body["model"], prefix, thought]).encode(), digest_size=12).hexdigest()

    def add(self, kind, content):
        """Record a message's content, which is a string or a list of parts."""
        for part in [{"text": content}] if isinstance(content, str) else content or ():
            if "image" in part.get("type", ""):
                self.items.append(("image", ""))
            elif "text" in part and kind == "system":
                self.system += part["text"]
            elif "text" in part and (part["text"] or kind == "result"):
                self.items.append((kind, part["text"]))


def check(wire, body):
    """Read a request body, or raise the Refusal that the service would answer with."""
    seen = Seen(wire, body)
    try:
        {"anthropic": _messages, "openai-responses": _responses}.get(wire, _chat)(seen)
    except (KeyError, TypeError, IndexError) as error:
        raise Refusal(f"Field required or of the wrong type: {error!r}") from error
    _demand(len(set(seen.tools)) == len(seen.tools), "tools: Tool names must be unique.")
    for name in seen.tools + seen.of("call"):
        _demand(LEGAL_NAME.fullmatch(name), f"name: {name!r} does not match the pattern")
    return seen


def _demand(holds, otherwise):
    if not holds:
        raise Refusal(otherwise)


def _declare(seen, tools, schema):
    for tool in tools:
        root = tool[schema]
        plain = root.get("type") == "object" and not root.keys() & {"oneOf", "anyOf", "allOf"}
        _demand(plain, f"Invalid schema for function '{tool['name']}': it must be a plain object at the top level.")
        seen.tools.append(tool["name"])


def _an_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _messages(seen):
    body = seen.body
    thinking, messages = body.get("thinking", {}), body["messages"]
    _demand(body["max_tokens"] > thinking.get("budget_tokens", 0), "`max_tokens` must be greater than the budget.")
    _demand(thinking.get("budget_tokens", 1024) >= 1024, "thinking.budget_tokens: must be at least 1024")
    _demand(messages and messages[-1]["role"] == "user", "The conversation must end with a user message.")
    _declare(seen, body.get("tools", ()), "input_schema")
    seen.add("system", body.get("system"))
    _demand("system" not in body or seen.system.strip(), "system: text content blocks must be non-empty")
    marks = sum("cache_control" in part for part in [*body.get("tools", ()), *_blocks(body.get("system", []))])
    owed, used, turn_opener = [], set(), None
    for number, message in enumerate(messages):
        role, blocks = message["role"], _blocks(message["content"])
        _demand(role == ("user", "assistant")[number % 2], "messages: roles must alternate")
        _demand(blocks, f"messages.{number}: all messages must have non-empty content")
        answers = [block.get("tool_use_id") for block in blocks[: len(owed)]]
        _demand(set(answers) == set(owed), "`tool_use` ids were found without `tool_result` blocks immediately after")
        _demand(blocks[-1]["type"] != "thinking", "The final block in an assistant message cannot be `thinking`.")
        turn_opener = turn_opener or blocks[0]["type"] if role == "assistant" else turn_opener if owed else None
        for block in blocks:
            marks += "cache_control" in block
            match block["type"]:
                case "text":
                    _demand(block["text"].strip(), "messages: text content blocks must contain non-whitespace text")
                    seen.add(role, block["text"])
                case "image":
                    _demand(len(block["source"]["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
                    seen.add(role, [block])
                case "thinking":
                    valid = block["signature"] == seen.seal(block["thinking"])
                    _demand(valid, f"messages.{number}.content.0: Invalid `signature` in `thinking` block")
                    seen.thoughts.append(block["thinking"])
                case "tool_use":
                    _demand(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "tool_use.id: String should match pattern")
                    _demand(block["id"] not in used, "`tool_use` ids must be unique")
                    _demand(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
                    used.add(block["id"])
                    owed.append(block["id"])
                    seen.add("call", block["name"] or " ")
                case "tool_result":
                    _demand(block["tool_use_id"] in owed, "unexpected `tool_use_id` found in `tool_result` blocks")
                    _demand(block.get("content") or not block.get("is_error"), "content cannot be empty if `is_error`")
                    owed.remove(block["tool_use_id"])
                    seen.add("result", block.get("content", ""))
    _demand(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    if thinking.get("type") == "enabled":
        opened = turn_opener in (None, "thinking", "redacted_thinking")
        _demand(opened, f"Expected `thinking` or `redacted_thinking`, but found `{turn_opener}`.")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _chat(seen):
    body = seen.body
    mistral = seen.wire == "mistral" or body["model"].startswith("mistralai/")
    _demand(body.get("tools") != [], "Invalid 'tools': empty array.")
    _demand(seen.wire != "mistral" or body.keys() <= MISTRAL_FIELDS, "Extra inputs are not permitted")
    _declare(seen, [tool["function"] for tool in body.get("tools") or ()], "parameters")
    owed, before = set(), None
    for message in body["messages"]:
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        _demand(seen.wire != "mistral" or message.keys() <= MISTRAL_MESSAGE_FIELDS, "Extra inputs are not permitted")
        if role == "tool":
            _demand(message["tool_call_id"] in owed, "messages with role 'tool' must be a response to 'tool_calls'.")
            owed.remove(message["tool_call_id"])
        else:
            _demand(not owed, f"The following tool_call_ids did not have response messages: {sorted(owed)}")
            _demand(not (mistral and (before, role) == ("tool", "user")), "Unexpected role 'user' after role 'tool'")
        seen.add("result" if role == "tool" else role, content)
        if role == "assistant":
            _demand(content or calls, "Assistant message must have either content or tool_calls, but not none.")
            _demand(calls != [], "Invalid 'tool_calls': empty array.")
            _chat_reasoning(seen, message)
        for call in calls or ():
            legal = re.fullmatch("[a-zA-Z0-9]{9}" if mistral else ".{1,40}", call["id"]) and call["id"] not in owed
            _demand(legal, f"Tool call id was {call['id']}, which is malformed or repeated.")
            _demand(_an_object(call["function"]["arguments"]), "function.arguments must be a JSON object")
            owed.add(call["id"])
            seen.add("call", call["function"]["name"] or " ")
        before = role
    _demand(not owed, f"The following tool_call_ids did not have response messages: {sorted(owed)}")
    _demand(before in ("user", "tool"), f"Expected last role User or Tool for serving but got {before}")


def _chat_reasoning(seen, message):
    for detail in message.get("reasoning_details", ()):
        if detail.get("data") == "skip_thought_signature_validator" and "gemini" in seen.body["model"]:
            continue
        _demand(detail.get("signature") == seen.seal(detail["text"]), "Invalid `signature` in `thinking` block")
        seen.thoughts.append(detail["text"])
    if message.get("reasoning_content"):
        seen.thoughts.append(message["reasoning_content"])
    for part in _blocks(message.get("content") or []):
        seen.thoughts += [piece["text"] for piece in part.get("thinking", ())]
    if seen.wire == "deepseek" and message.get("tool_calls"):
        passed = "reasoning_content" in message
        _demand(passed, "The `reasoning_content` in the thinking mode must be passed back to the API.")


def _responses(seen):
    body, owed, reasoned = seen.body, set(), False
    _demand(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': integer below minimum value.")
    _declare(seen, body.get("tools", ()), "parameters")
    seen.add("system", body.get("instructions"))
    for number, item in enumerate(body["input"]):
        match item.get("type", "message"):
            case "message":
                seen.add(item["role"], item["content"])
                reasoned = reasoned and item["role"] == "assistant"
            case "reasoning":
                thought = "".join(part["text"] for part in item["summary"])
                following = [*body["input"][number + 1 : number + 2], {"role": "user"}][0]
                _demand("status" not in item, f"Unknown parameter: 'input[{number}].status'.")
                _demand("encrypted_content" in item, "Items are not persisted when `store` is set to false.")
                _demand(item["encrypted_content"] == seen.seal(thought), "The encrypted content could not be verified.")
                _demand(following.get("role") != "user", "'reasoning' was provided without its required following item")
                seen.thoughts.append(thought)
                reasoned = True
            case "function_call":
                _demand(reasoned or "id" not in item, "'function_call' was provided without its required 'reasoning'")
                _demand(len(item["call_id"]) <= 64 and item["call_id"] not in owed, "call_id: too long or repeated")
                _demand(_an_object(item["arguments"]), "arguments must be a JSON object")
                owed.add(item["call_id"])
                seen.add("call", item["name"] or " ")
            case "function_call_output":
                _demand(item["call_id"] in owed, f"No tool call found for function call output {item['call_id']}.")
                owed.remove(item["call_id"])
                seen.add("result", item["output"])
                reasoned = False
    _demand(not owed, f"No tool output found for function call {sorted(owed)}.")
