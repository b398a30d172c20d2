"""Protobuf's wire format by hand, so that the stand-in players share no schema with the code that they test."""

import struct


def varint(number):
    number %= 2**64
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def field(number, value):
    """An int or bool, a float, or else text, bytes or an encoded message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def floats(values):
    return struct.pack(f"<{len(values)}f", *values)


def parse(data):
    """{field number: value}. Of a repeated field, the last value."""
    fields, position = {}, 0

    def next_varint():
        nonlocal position
        number = shift = 0
        while True:
            byte = data[position]
            position += 1
            number |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return number

    while position < len(data):
        number, kind = divmod(next_varint(), 8)
        if kind == 0:
            fields[number] = next_varint()
        else:
            size = 4 if kind == 5 else next_varint()
            fields[number] = data[position : position + size]
            position += size
    return fields


def dig(data, *numbers):
    """The value at the end of a path of field numbers, or None."""
    for number in numbers:
        if data is not None:
            data = parse(data).get(number)
    return data
