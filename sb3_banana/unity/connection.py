"""A running player and the messages to and from it. Every wait has a timeout."""

import os
import time
import weakref
from queue import Empty
from typing import Any

from google.protobuf.message import DecodeError

from sb3_banana.unity.player import Launch, NoAnswerError, PlayerError
from sb3_banana.unity.process import PlayerProcess
from sb3_banana.unity.server import Server

METHODS = {
    "api4": "/communicator_objects.UnityToExternal/Exchange",
    "mlagents": "/communicator_objects.UnityToExternalProto/Exchange",
}
CARRY_ON = 200  # the status in the header of every message but the last
POLL_SECONDS = 0.1  # how soon a dead player is noticed
QUIT_SECONDS = 1.0  # how long a player that was told to quit has before it is killed
DAMAGED = "Unpack a fresh download of the player; if this is a build of your own, look for errors in its log."
IL2CPP = (
    "It was built with IL2CPP, and ML-Agents cannot train with that scripting back end. "
    "Build it again with Mono (Project Settings > Player > Scripting Backend)."
)


class Connection:
    """Launches a player. It ends with ``close``, with any failure, or when this object or Python goes away.

    :param backend: The protocol to expect, ``"api4"`` or ``"mlagents"``.
    :param message_class: That protocol's outermost message.
    """

    def __init__(self, launch: Launch, backend: str, message_class: Any) -> None:
        self.launch = launch
        self._backend = backend
        self._message_class = message_class
        self._received = 0
        self._server = Server()  # first, because a player dials only once
        try:
            self._process = PlayerProcess(launch, self._server.port)
        except BaseException:
            self._server.stop()
            raise
        self._owner = os.getpid()
        self._finalizer = weakref.finalize(self, _release, self._server, self._process, self._owner)

    def send(self, reply: bytes) -> None:
        self._server.replies.put(reply)

    def receive(self) -> Any:
        """The ``unity_output`` of the player's next message."""
        method, request = self._next_call()
        self._received += 1
        if method != METHODS[self._backend]:
            spoken = next((name for name in METHODS if METHODS[name] == method), None)
            if spoken is None:
                raise self.failure(f"speaks an unknown protocol ({method})", "Use a Udacity or ML-Agents 1.x build.")
            raise self.failure(f"speaks the {spoken} protocol, not {self._backend}", f"Pass backend={spoken!r}.")
        try:
            message = self._message_class.FromString(request)
        except DecodeError:
            raise self.malformed("bytes that are no message of its protocol") from None
        if message.header.status != CARRY_ON:
            raise self.failure(
                f"ended the conversation (status {message.header.status})",
                "Leave its window open while it is in use; reset() launches it again.",
            )
        return message.unity_output

    def _next_call(self) -> tuple[str, bytes]:
        timeout = self.launch.timeout
        waited = 0.0
        while waited < timeout:
            start = time.monotonic()
            try:
                return self._server.calls.get(timeout=min(POLL_SECONDS, timeout))
            except Empty:
                # A long gap means that this process was suspended, which is not the player's fault.
                waited += min(time.monotonic() - start, 1.0)
            ending = self._process.ending()
            if ending and self._received:
                raise self.failure(
                    f"{ending} while in use", "Check that memory has not run out; reset() launches it again."
                )
            if ending:
                raise self._no_connection(
                    f"{ending} before it connected",
                    "Check that the download is whole. On Linux without a display, use the NoVis build. "
                    "On macOS, lift Gatekeeper's quarantine from the app: see docs/real-players.md.",
                )
        longer = "If the machine is only slow, raise the timeout option."
        if self._received:
            raise self.failure(f"stopped answering: nothing came for {timeout:g} s", longer, NoAnswerError)
        raise self._no_connection(
            f"did not connect within {timeout:g} s",
            f"Check that it is an ML-Agents player and that no firewall blocks localhost. {longer}",
        )

    def _no_connection(self, cause: str, fix: str) -> PlayerError:
        return self.failure(cause, IL2CPP if self.launch.il2cpp else fix, NoAnswerError)

    def malformed(self, what: str) -> PlayerError:
        return self.failure(f"sent malformed data: {what}", DAMAGED)

    def failure(self, cause: str, fix: str, error_type: type[PlayerError] = PlayerError) -> PlayerError:
        """End the player, and return the error to raise."""
        log = self._process.log_tail()
        self.close(politely=False)
        message = f"The player {self.launch.executable} {cause}. {fix}"
        return error_type(f"{message}\nThe end of its log:\n{log}" if log else message)

    def close(self, politely: bool = True) -> None:
        if self._finalizer.detach():
            # A player does not hear a request to quit until its start-up, which takes two messages, is over.
            grace = QUIT_SECONDS if politely and self._received > 2 else 0
            _release(self._server, self._process, self._owner, grace)


def _release(server: Server, process: PlayerProcess, owner: int, grace: float = 0) -> None:
    if os.getpid() != owner:  # a forked child's copy: the player is still the parent's
        return
    try:
        server.dismiss()
        process.stop(grace)
    finally:
        server.stop()
