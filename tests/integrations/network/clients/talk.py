import os

from websockets.sync.client import connect

headers = {"Authorization": f"Bearer {os.environ['KEY']}"}
with connect("wss://live.example.com", additional_headers=headers, max_size=None) as peer:
    print(peer.recv().replace(os.environ["KEY"], "the placeholder"))
    for message in ["é", os.urandom(3 << 20), ""]:
        peer.send(message)
        assert peer.recv() == message
    peer.send(["in ", "fragments"])
    print(peer.recv())
    assert peer.ping().wait(100)
print(peer.close_code)
