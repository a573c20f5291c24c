"""Usage: libraries.py URL... Posts to each with each library, which follows a redirect."""

import asyncio
import os
import sys

import aiohttp
import certifi
import httpx
import requests

HEADERS = {"Authorization": f"Bearer {os.environ['KEY']}"}


async def post(url):
    yield requests.post(url, b"12345", headers=HEADERS).text
    yield httpx.post(url, content=b"12345", headers=HEADERS, follow_redirects=True).text
    yield requests.post(url, b"12345", headers=HEADERS, verify=certifi.where()).text
    with httpx.Client(trust_env=False, follow_redirects=True) as plain:
        yield plain.post(url, content=b"12345", headers=HEADERS).text
    async with httpx.AsyncClient(http2=True, follow_redirects=True) as client:
        yield (await client.post(url, content=b"12345", headers=HEADERS)).text
    async with aiohttp.ClientSession() as session, session.post(url, data=b"12345", headers=HEADERS) as response:
        yield await response.text()


async def main():
    for url in sys.argv[1:]:
        async for text in post(url):
            print(text, end="")


asyncio.run(main())
