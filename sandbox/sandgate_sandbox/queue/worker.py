"""A worker: one local lane that takes batches from its own queue.

RQ carries the jobs, but its workers do not run them: they import whatever function, callback or
webhook a job names. This loop imports nothing, and knows one kind of job.
"""

import logging
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import cast

from redis import AuthenticationError, RedisError
from rq.exceptions import DequeueTimeout, NoSuchJobError
from rq.job import Job

from sandgate_sandbox import engine
from sandgate_sandbox.container import engine_call, sweep
from sandgate_sandbox.errors import BadInput, Cancelled, PlatformFault, SandgateError
from sandgate_sandbox.local import LocalLane
from sandgate_sandbox.policy import Policy
from sandgate_sandbox.queue import wire
from sandgate_sandbox.queue.admission import Admission
from sandgate_sandbox.queue.channel import WorkerQueue, bundle_key, connect, redis_faults
from sandgate_sandbox.queue.courier import Courier
from sandgate_sandbox.queue.heartbeat import Heartbeat
from sandgate_sandbox.queue.wire import End
from sandgate_sandbox.work import Bundle, Result

log = logging.getLogger(__name__)

CACHE_BYTES, CACHE_BUNDLES = 64 << 20, 256
SURVEY_SECONDS = 5  # how soon a new image is noticed
TEND_SECONDS = 60  # how soon a new runtime is, and a dead sibling's leftovers go
RETRY_SECONDS = 1  # how soon an engine or a Redis that failed is tried again
DRAINING = "it is stopping"


class Worker:
    def __init__(
        self, redis_url: str, name: str, policies: Sequence[Policy], max_cpu: float
    ) -> None:
        self._redis = connect(redis_url)
        self._policies = {policy.digest: policy for policy in policies}
        self._lane = LocalLane(name, spare=True, any_model=False)
        self._admission = Admission(max_cpu)
        self._heart = Heartbeat(self._redis, name, self._admission)
        self._queue = WorkerQueue(self._heart.advert.id, self._redis)
        self._bundles: dict[str, Bundle] = {}  # least recently used first
        self._survey_at = self._tend_at = 0.0
        self._runtimes: set[str] | None = None
        self._draining = False

    def drain(self) -> None:
        """End `serve` after the running instance; the rest of its batch goes back. Signal-safe."""
        self._draining = True

    def serve(self) -> None:
        self._check_redis()
        self._heart.start()
        try:
            while not self._draining:
                if self._admission.reason:
                    self._admission.admits()
                    self._advertise_waiting()
                if time.monotonic() > self._tend_at:
                    self._tend_engine()
                if time.monotonic() > self._survey_at:
                    self._survey()
                self._take_job(wait=not self._admission.reason)
            self._advertise_waiting()
            self._take_job(wait=False)  # hands back one that crossed with the news
        finally:
            self._heart.stop()
            self._lane.close()
            self._tend_engine()
            self._redis.close()

    def _check_redis(self) -> None:
        """Waiting mends a Redis that is down, but no wrong password or certificate."""
        try:
            self._redis.ping()
        except RedisError as error:
            if isinstance(error, AuthenticationError):
                raise BadInput("Redis refused the password in the URL, or it wants one") from None
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = "name its authority with ?ssl_ca_certs=FILE in the URL"
                raise BadInput(f"Redis's certificate is not trusted; {advice} ({error})") from None

    def _advertise_waiting(self) -> None:
        reason = DRAINING if self._draining else self._admission.reason
        before = self._heart.advert.waiting
        if reason != before:
            self._heart.beat(waiting=reason)
        if bool(reason) != bool(before):
            log.info("%s", f"taking no job: {reason}" if reason else "taking jobs again")

    def _survey(self) -> None:
        """Advertise the policies whose image and runtime the engine has."""
        images, names, lacks = {}, [], {}
        for digest, policy in self._policies.items():
            try:
                if self._runtimes is not None and policy.runtime not in self._runtimes:
                    raise PlatformFault(f"the engine lacks the runtime {policy.runtime}")
                images[digest] = self._lane.image_id(policy)
                names.append(policy.name)
            except SandgateError as error:
                lacks[policy.name] = str(error)
        known = self._heart.advert
        if (images, lacks) != (known.images, known.lacks):
            self._heart.beat(images=images, policies=names, lacks=lacks)
            log.info("holding policies: %s", ", ".join(names) or "none")
            for name, reason in lacks.items():
                log.warning("cannot run policy %s: %s", name, reason)
        self._survey_at = time.monotonic() + (SURVEY_SECONDS if images else RETRY_SECONDS)

    def _tend_engine(self) -> None:
        """What costs the engine too much for every survey."""
        self._tend_at = time.monotonic() + TEND_SECONDS
        with suppress(PlatformFault), engine_call("the engine failed"), engine.connect() as api:
            self._runtimes = set(api.info()["Runtimes"])
            sweep(api)

    def _take_job(self, wait: bool) -> None:
        try:
            popped = self._queue.lpop([self._queue.key], 1 if wait else None, self._redis)
            if popped is None:
                return
            job = Job.fetch(popped[1].decode(), self._redis, self._queue.serializer)
            function, arguments = job.func_name, list(job.args)
        except (DequeueTimeout, NoSuchJobError):  # none came, or it was withdrawn
            return
        except RedisError:
            time.sleep(RETRY_SECONDS / 2)
            return
        except Exception as error:
            log.warning("refused something that is no job of ours (%s)", type(error).__name__)
            return
        self._heart.set_busy(True)
        courier = Courier(self._redis, job.id, self._lane.abort)
        courier.finish(self._outcome(function, arguments, courier))
        self._heart.set_busy(False)

    def _outcome(self, function: object, arguments: list[object], courier: Courier) -> End:
        try:
            if function != wire.JOB_FUNCTION or len(arguments) != 1:
                raise PlatformFault(f"refused {function!r:.80}: it runs only {wire.JOB_FUNCTION}")
            if self._draining or not self._admission.admits():
                kind = "returned" if self._draining or self._heart.advert.waiting else "deferred"
                self._advertise_waiting()
                return End(kind=kind, advert=self._heart.advert)
            self._advertise_waiting()
            self._run(wire.read(wire.Order, arguments[0]), courier)
            self._advertise_waiting()
            return End(kind="done", advert=self._heart.advert if self._draining else None)
        except Cancelled:
            return End(kind="fault", message="the job was withdrawn, or Redis lost it")
        except BadInput as error:
            return End(kind="bad_input", message=str(error))
        except Exception as error:  # a worker outlives any job
            expected = isinstance(error, PlatformFault)
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            log.warning("a job failed: %r", message, exc_info=not expected)
            self._survey()  # if the engine is gone, take nothing until it is back
            return End(kind="fault", message=message, advert=self._heart.beat())

    def _run(self, order: wire.Order, courier: Courier) -> None:
        if order.policy not in self._policies:
            raise PlatformFault(f"it holds no policy with the digest {order.policy:.12}")
        trial = order.trial(self._policies[order.policy], self._bundle)
        results = cast(
            Generator[Result, None, None], self._lane.run(trial, order.batch, order.seconds)
        )
        with closing(results):
            for result in results:
                if result.image != order.image:
                    raise PlatformFault(f"the image of policy {trial.policy.name} has changed")
                courier.add(result)
                if courier.withdrawn:
                    raise Cancelled
                if self._draining:
                    break

    def _bundle(self, digest: str) -> Bundle:
        bundle = Bundle() if digest == Bundle().digest else self._bundles.pop(digest, None)
        if bundle is None:
            with redis_faults():
                packed = cast(bytes | None, self._redis.get(bundle_key(digest)))
                try:
                    bundle = wire.unpack_bundle(packed or b"", digest)
                except PlatformFault:
                    self._redis.delete(bundle_key(digest))  # so that the retry sends it afresh
                    raise
            self._trim_cache()
        self._bundles[digest] = bundle
        return bundle

    def _trim_cache(self) -> None:
        sizes = [sum(map(len, bundle.files.values())) for bundle in self._bundles.values()]
        # The newest stays whatever its size: it is the other half of the trial in hand.
        while len(sizes) > 1 and (len(sizes) >= CACHE_BUNDLES or sum(sizes) > CACHE_BYTES):
            sizes.pop(0)
            del self._bundles[next(iter(self._bundles))]
