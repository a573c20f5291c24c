"""Streams from each model's API. The stand-in sends a word only once it is told that the last was heard."""

import asyncio
import os
import urllib.request

import anthropic
import openai

URL = "https://api.example.com"
QUESTION = {"model": "stand-in", "max_tokens": 9, "messages": [{"role": "user", "content": "Count."}]}
ANTHROPIC = {"base_url": URL, "api_key": os.environ["KEY"], "max_retries": 0}
OPENAI = ANTHROPIC | {"base_url": f"{URL}/v1"}


def hear(word):
    print(word, end="")
    urllib.request.urlopen(f"{URL}/open/heard").close()


async def main():
    for chunk in openai.OpenAI(**OPENAI).chat.completions.create(stream=True, **QUESTION):
        hear(chunk.choices[0].delta.content)
    async with openai.AsyncOpenAI(**OPENAI) as client:
        async for chunk in await client.chat.completions.create(stream=True, **QUESTION):
            hear(chunk.choices[0].delta.content)
    with anthropic.Anthropic(**ANTHROPIC).messages.stream(**QUESTION) as stream:
        for word in stream.text_stream:
            hear(word)
    async with anthropic.AsyncAnthropic(**ANTHROPIC) as client, client.messages.stream(**QUESTION) as stream:
        async for word in stream.text_stream:
            hear(word)


asyncio.run(main())
