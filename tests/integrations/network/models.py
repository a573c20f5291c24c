"""What the models' APIs stream: each event's text, and whether it carries a word of the answer."""

import json

WORDS = ["one ", "two ", "three"]


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    fields = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "stand-in", "choices": [choice]}
    return f"data: {json.dumps(fields)}\n\n", "content" in delta


def tool_calls(commands):
    for index, command in enumerate(commands):
        function = {"name": "shell", "arguments": json.dumps({"command": command})}
        yield chunk(tool_calls=[{"index": index, "id": f"call-{index}", "type": "function", "function": function}])
    yield chunk("tool_calls", role="assistant")
    yield "data: [DONE]\n\n", False


def chat_completion(_request):
    for word in WORDS:
        yield chunk(content=word)
    yield "data: [DONE]\n\n", False


def message(_request):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n", kind == "content_block_delta"

    usage = {"input_tokens": 1, "output_tokens": 3}
    yield event("message_start", message={"id": "m", "role": "assistant", "content": [], "usage": usage})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for word in WORDS:
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
    yield event("content_block_stop", index=0)
    yield event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    yield event("message_stop")


STREAMS = {"/v1/chat/completions": chat_completion, "/v1/messages": message}
