"""Claims, volumes and classes from their mirrors, and from the API server where a mirror may be behind."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import tenacity

from linstor_scheduler.errors import Unavailable, describe
from linstor_scheduler.kube.client import CLAIMS, CLASSES, VOLUMES, Client
from linstor_scheduler.kube.mirror import Mirror
from linstor_scheduler.storage import Claim, Storage, StorageClass, Volume, pick_default

T = TypeVar("T")
Read = Callable[[], Awaitable[Any]]
_Key = tuple[object, str]

PARALLEL_READS = 16  # for one request, so that a pod with very many volumes leaves connections for the others
SPARE_READERS = 64  # for all requests together, beyond the one that each has
MAX_READS = 1000  # for one request


class StorageCache:
    def __init__(self, client: Client) -> None:
        self.claims = Mirror(client, CLAIMS, Claim.parse)
        self.volumes = Mirror(client, VOLUMES, Volume.parse)
        self.classes = Mirror(client, CLASSES, StorageClass.parse)
        self.mirrors: list[Mirror[Any]] = [self.claims, self.volumes, self.classes]
        self.spare_readers = SPARE_READERS


class StorageView:
    """The Storage of one request.

    It answers from the cache at once and notes what it doubts; `ask` reads those objects live and puts the
    question again. So decisions stay plain functions, and a cached pod costs no call.
    """

    def __init__(self, cache: StorageCache, seconds: float, *, doubt_unbound: bool = False) -> None:
        self.failure = ""  # why some doubt could not be settled
        self._cache = cache
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._doubt_unbound = doubt_unbound
        self._doubts: dict[_Key, Read] = {}
        self._live: dict[_Key, Any] = {}
        self._asked: set[_Key] = set()

    @property
    def in_doubt(self) -> bool:
        return bool(self._doubts)

    def claim(self, namespace: str, name: str) -> Claim | None:
        key = f"{namespace[:254]}/{name}"  # too long either way, and not copied whole for each claim
        cached = self._cache.claims.objects.get(key)
        # A terminating claim may have been replaced by now, and an unbound one bound.
        changing = cached is not None and (cached.terminating or (self._doubt_unbound and not cached.volume))
        return self._look_up(self._cache.claims, key, changing)

    def volume(self, name: str) -> Volume | None:
        return self._look_up(self._cache.volumes, name)

    def storage_class(self, name: str) -> StorageClass | None:
        return self._look_up(self._cache.classes, name)

    def default_class(self) -> StorageClass | None:
        classes = self._cache.classes
        key = (classes, "")  # no class has this name
        if key in self._live:
            return pick_default(self._live[key])
        cached = pick_default(classes.objects.values())
        if cached is None or not classes.current:
            self._doubts[key] = classes.read_all
        return cached

    async def ask(self, question: Callable[[Storage], T]) -> T:
        """Repeat the question until everything that it doubts has been asked of the API server."""
        while True:
            answer = question(self)
            doubts = {key: read for key, read in self._doubts.items() if key not in self._asked}
            if not doubts:
                return answer
            self._asked.update(doubts)
            await self._read(doubts)

    async def _read(self, doubts: dict[_Key, Read]) -> None:
        unread = iter(doubts.items())

        async def settle() -> None:
            for key, read in unread:
                try:
                    self._live[key] = await _with_retries(read)
                except Unavailable as error:
                    self.failure = describe(error)

        spare = min(len(doubts) - 1, PARALLEL_READS - 1, self._cache.spare_readers)
        self._cache.spare_readers -= spare
        try:
            async with asyncio.timeout_at(self._deadline):
                await asyncio.gather(*(settle() for _ in range(1 + spare)))
        except TimeoutError as error:
            self.failure = describe(error)
        finally:
            self._cache.spare_readers += spare

    def _look_up(self, mirror: Mirror[T], name: str, changing: bool = False) -> T | None:
        key = (mirror, name)
        found: T | None = self._live.get(key, mirror.objects.get(name))
        if found is None or changing or not mirror.current:
            if len(self._doubts) < MAX_READS:
                self._doubts[key] = functools.partial(mirror.read, name)
            elif key not in self._doubts:
                self.failure = f"more than {MAX_READS} objects are not in the cache"
        return found


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Unavailable),
    stop=tenacity.stop_after_attempt(3),
    wait=tenacity.wait_fixed(0.1),
    reraise=True,
)
async def _with_retries(read: Read) -> Any:
    return await read()
