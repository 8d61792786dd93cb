"""The UDP datagrams of a pcap or pcapng file, put together from their IP fragments."""

import struct
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from edgekit_runtime import EdgekitError

_PCAP_ORDERS = {b"\xd4\xc3\xb2\xa1": "<", b"\x4d\x3c\xb2\xa1": "<", b"\xa1\xb2\xc3\xd4": ">", b"\xa1\xb2\x3c\x4d": ">"}
_PCAPNG, _PCAP_HEADER_BYTES = b"\n\r\r\n", 24
_INTERFACE_BLOCK, _PACKET_BLOCK = 1, 6
_MAX_RECORD_BYTES = 2**24
_ETHERNET, _VLAN_TAGS = 1, (b"\x81\x00", b"\x88\xa8")
# By link type, the bytes before the IP header: loopback, Ethernet, raw IP, and Linux's captures of any interface.
_LINK_BYTES = {0: 4, _ETHERNET: 14, 101: 0, 113: 16, 228: 0, 229: 0, 276: 20}
_IP4 = struct.Struct("!BxHHHxB2x4s")  # header length, length, identity, fragment, protocol and source
_IP6 = struct.Struct("!4xHBx16s16x")  # length of the payload, next header and source
_IP6_FRAGMENT = struct.Struct("!BxHI")
_UDP = struct.Struct("!2xHH2x")  # destination port and length
_UDP_PROTOCOL, _FRAGMENT_PROTOCOL = 17, 44
# Records that a datagram's fragments may span. One that has lost some must not wait until its identity comes round.
_MAX_FRAGMENT_SPAN = 4096


class Datagram(NamedTuple):
    start: int  # of its first record in the file
    stop: int  # after its last
    source: bytes
    port: int
    payload: bytes


class _Unfinished(NamedTuple):
    record: int  # the number of its first, and where that starts:
    start: int
    pieces: dict[int, bytes]  # by offset
    length: list[int]  # once its end has come


class Capture:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_cut = False  # known once it has been read to its end
        with path.open("rb") as file:
            header = file.read(_PCAP_HEADER_BYTES)
        self._has_blocks = header[:4] == _PCAPNG
        if len(header) < _PCAP_HEADER_BYTES or not (self._has_blocks or header[:4] in _PCAP_ORDERS):
            raise EdgekitError(f"{path}: is cut short in its header or not a pcap file")
        self._order = _PCAP_ORDERS.get(header[:4], "<" if header[8] == 0x4D else ">")
        # By position in the file, each interface's link type.
        self._links = {} if self._has_blocks else {0: struct.unpack_from(self._order + "I", header, 20)[0] & 0xFFFF}

    def datagrams(self, start: int | None = None, stop: int | None = None) -> Iterator[Datagram]:
        """Those between two records, or all."""
        unfinished = OrderedDict[tuple[bytes, int], _Unfinished]()
        start = (0 if self._has_blocks else _PCAP_HEADER_BYTES) if start is None else start
        with self.path.open("rb", buffering=2**16) as file:
            file.seek(start)
            records = self._blocks if self._has_blocks else self._records
            for number, (first, last, link, frame) in enumerate(records(file, start, stop or self.path.stat().st_size)):
                if not (packet := self._udp_in(link, frame)):
                    continue
                source, identity, offset, has_more, data = packet
                if offset or has_more:
                    while unfinished and number - next(iter(unfinished.values())).record > _MAX_FRAGMENT_SPAN:
                        unfinished.popitem(last=False)
                    _, first, pieces, length = unfinished.setdefault(
                        (source, identity), _Unfinished(number, first, {}, [])
                    )
                    pieces[offset] = data
                    if not has_more:
                        length.append(offset + len(data))
                    if not length or sum(map(len, pieces.values())) != length[0]:
                        continue
                    del unfinished[source, identity]
                    data = b"".join([pieces[at] for at in sorted(pieces)])
                if len(data) >= _UDP.size:
                    port, size = _UDP.unpack_from(data)
                    yield Datagram(first, last, source, port, data[_UDP.size : size])

    def _records(self, file: BinaryIO, position: int, stop: int) -> Iterator[tuple[int, int, int, bytes]]:
        """Each one's start and stop, its link type, and the frame."""
        header, link = struct.Struct(self._order + "8xI4x"), self._links[0]
        while position + header.size <= stop:
            (size,) = header.unpack(file.read(header.size))
            end = position + header.size + size
            if end > stop or not 0 < size <= _MAX_RECORD_BYTES:
                break
            yield position, end, link, file.read(size)
            position = end
        self.is_cut |= position < stop

    def _blocks(self, file: BinaryIO, position: int, stop: int) -> Iterator[tuple[int, int, int, bytes]]:
        header, packet = struct.Struct(self._order + "II"), struct.Struct(self._order + "I8xI4x")
        while position + header.size <= stop:
            kind, size = header.unpack(file.read(header.size))
            if position + size > stop or not 12 <= size <= _MAX_RECORD_BYTES:
                break
            body = file.read(size - header.size)
            if kind == _INTERFACE_BLOCK:
                self._links[position] = struct.unpack_from(self._order + "H", body)[0]
            elif kind == _PACKET_BLOCK and len(body) >= packet.size:
                interface, length = packet.unpack_from(body)
                for link in list(self._links.values())[interface : interface + 1]:
                    yield position, position + size, link, body[packet.size : packet.size + length]
            position += size
        self.is_cut |= position < stop

    def _udp_in(self, link: int, frame: bytes) -> tuple[bytes, int, int, int, bytes] | None:
        """Source, identity, the fragment's offset, whether more follow, and its data."""
        if link not in _LINK_BYTES:
            raise EdgekitError(f"{self.path}: has link type {link}; capture on Ethernet, or on 'any' under Linux")
        at = _LINK_BYTES[link]
        while link == _ETHERNET and frame[at - 2 : at] in _VLAN_TAGS:
            at += 4
        version = frame[at] >> 4 if len(frame) > at + _IP4.size else 0
        if version == 4:
            words, length, identity, fragment, protocol, source = _IP4.unpack_from(frame, at)
            if protocol == _UDP_PROTOCOL:
                data = frame[at + 4 * (words & 15) : at + length]
                return source, identity, 8 * (fragment & 0x1FFF), fragment & 0x2000, data
        elif version == 6 and len(frame) >= at + _IP6.size + _IP6_FRAGMENT.size:
            length, protocol, source = _IP6.unpack_from(frame, at)
            data, fragment, identity = frame[at + _IP6.size : at + _IP6.size + length], 0, 0
            if protocol == _FRAGMENT_PROTOCOL:
                protocol, fragment, identity = _IP6_FRAGMENT.unpack_from(frame, at + _IP6.size)
                data = data[_IP6_FRAGMENT.size :]
            if protocol == _UDP_PROTOCOL:
                return source, identity, fragment & 0xFFF8, fragment & 1, data
        return None
