"""Refuses to restart a stream from a checkpoint whose rows were pruned for another query.

A stream's plan carries a digest of its query as an alias. Only a started stream knows its checkpoint, so a listener
compares the two, before the first job. The checkpoint holds the digest as the name of an empty file. One that has no
such file, because it is new or release 0.1.0 wrote it, gets that of the first query to open it.
"""

import hashlib
import json
import re
import warnings
from typing import Any
from weakref import WeakSet

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming import StreamingQueryListener

from thsub_engine._core.errors import QueryWarning

PREFIX = "thsub_query_"
DIGEST_DIGITS = 12  # hexadecimal
REFUSAL = "because the thsub query, window or columns have changed; change them back, or give a new checkpointLocation"

_guarded_sessions: WeakSet[SparkSession] = WeakSet()


def guarded(stream: DataFrame, facts: object) -> DataFrame:
    """Tie the checkpoint of any stream that is started from this one to `facts`, which must have a JSON form."""
    session = stream.sparkSession
    if not isinstance(session, SparkSession):
        advice = "Spark Connect hides a stream's checkpoint; after any change of query, give a new checkpointLocation"
        warnings.warn(advice, QueryWarning, stacklevel=4)
    elif session not in _guarded_sessions:
        session.streams.addListener(RestartGuard(session))
        _guarded_sessions.add(session)
    return stream.alias(PREFIX + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:DIGEST_DIGITS])


class RestartGuard(StreamingQueryListener):  # type: ignore[misc]  # pyspark is not followed
    def __init__(self, session: SparkSession) -> None:
        self._session: Any = session

    def onQueryStarted(self, event: Any) -> None:
        """Spark waits for this, but ignores what it raises. So a stream is refused by cancelling its jobs to come."""
        try:
            refusal = None if self._claim_checkpoint(str(event.id)) else REFUSAL
        except Exception as error:
            refusal = f"because thsub could not check which query the checkpoint belongs to: {error}"
        if refusal:
            # A job's error shows only its group's name. This runs in the stream's thread, so it can change that.
            context, explained = self._session._jsc.sc(), f"{event.runId}, {refusal}"
            for group in str(event.runId), explained:
                context.cancelJobGroupAndFutureJobs(group)
            context.setJobGroup(explained, refusal, True)

    def onQueryProgress(self, event: Any) -> None:
        """Nothing is checked once a stream runs."""

    onQueryTerminated = onQueryProgress

    def _claim_checkpoint(self, stream_id: str) -> bool:
        """Mark the checkpoint as this stream's, unless it is another query's. Only Spark's Java side knows its path."""
        stream = self._session.streams.get(stream_id)._jsq.streamingQuery()
        if not (digests := re.findall(rf"SubqueryAlias {PREFIX}(\w+)", stream.analyzedPlan().toString())):
            return True
        path, own = self._session._jvm.org.apache.hadoop.fs.Path, PREFIX + "_".join(digests)
        folder = path(stream.resolvedCheckpointRoot())
        files = folder.getFileSystem(self._session._jsparkSession.sessionState().newHadoopConf())
        marks = [name for file in files.listStatus(folder) if (name := file.getPath().getName()).startswith(PREFIX)]
        if not marks:
            files.create(path(folder, own)).close()
        return marks in ([], [own])
