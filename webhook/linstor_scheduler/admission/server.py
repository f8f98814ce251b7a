"""The /mutate endpoint. Whatever goes wrong past a well-formed review, the pod is admitted."""

import logging
import re

from aiohttp import web

from linstor_scheduler.admission.handler import Dispatch
from linstor_scheduler.admission.review import FIELDS, Review
from linstor_scheduler.admission.routing import DECISIONS
from linstor_scheduler.bounded_json import Fields
from linstor_scheduler.process import Lifetime
from linstor_scheduler.raw import Json
from linstor_scheduler.serving import json_endpoint

log = logging.getLogger(__name__)

_TIMEOUT = re.compile(r"\btimeout=([1-9][0-9]?)s")
DEFAULT_TIMEOUT = 3
LOOKUP_SHARE = 0.7


def mutate_endpoint(dispatch: Dispatch, lifetime: Lifetime, *, fields: Fields | None = FIELDS) -> web.RouteDef:
    async def answer(document: object, request: web.Request) -> Json:
        review = Review.parse(document)
        if review.new_pod is None:
            DECISIONS["not-a-new-pod"].inc()
            return review.admit_unchanged()
        try:
            reply = await dispatch(review, _lookup_seconds(request))
            if reply["response"]["allowed"]:
                return reply
            # kopf has logged the handler's exception and made a denial of it, which even `Ignore` would obey.
        except Exception:
            log.exception("Review %.64r failed", review.uid)
        DECISIONS["error"].inc()
        return review.admit_unchanged("the LINSTOR webhook failed, so the pod keeps its scheduler")

    return json_endpoint("/mutate", answer, lifetime, fields=fields)


def _lookup_seconds(request: web.Request) -> float:
    """The API server says how long it will wait; live reads must leave time for the answer."""
    match = _TIMEOUT.search(request.raw_path)
    return LOOKUP_SHARE * (int(match[1]) if match else DEFAULT_TIMEOUT)
