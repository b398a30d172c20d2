"""The gRPC server that a player calls. Each call brings an observation, and is held until the next action is known."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any

import grpc

MAX_MESSAGE_BYTES = 64 * 2**20
CLOSING = bytes.fromhex("0a03089003")  # a header with status 400, the same in both protocols


class _DaemonExecutor(Executor):
    """One thread. Python joins ``ThreadPoolExecutor``'s before ``atexit`` runs, so a held call would block its exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="sb3-banana-player", daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, function, args, kwargs))
        return future

    def _work(self) -> None:
        for future, function, args, kwargs in iter(self._jobs.get, None):
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)
        if wait:
            self._thread.join()


class Server(grpc.GenericRpcHandler):
    """Listens on a free loopback port. Calls arrive on ``calls`` as (method, bytes), and wait for ``replies``."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[tuple[str, bytes]] = SimpleQueue()
        self.replies: SimpleQueue[bytes] = SimpleQueue()
        self._executor = _DaemonExecutor()
        options = [
            ("grpc.so_reuseport", 0),  # or else two servers could share a port without any error
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ]
        self._server = grpc.server(self._executor, handlers=[self], options=options)
        self.port: int = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def service(self, handler_call_details: Any) -> Any:
        """Take any method, so that the caller can tell the user when a player speaks the other protocol."""

        def hold(request: bytes, context: object) -> bytes:
            self.calls.put((handler_call_details.method, request))
            reply = self.replies.get()
            if reply == CLOSING:
                self.replies.put(CLOSING)  # for any later call too
            return reply

        return grpc.unary_unary_rpc_method_handler(hold)

    def dismiss(self) -> None:
        """Tell the player to quit."""
        self.replies.put(CLOSING)

    def stop(self) -> None:
        self.dismiss()
        # The garbage collector can get here on one of the server's own threads, which must not wait for itself.
        # At exit, on the main thread, only stop(None) works: any other form starts a thread.
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread:
            self._server.stop(None)
        else:
            self._server.stop(0).wait(1)
        self._executor.shutdown(wait=on_main_thread)
