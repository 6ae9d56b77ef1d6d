"""The model, with the reasons for which rows leave answers. tests/support/feeds.py has those of a change feed."""

from tests.support.model import Model, group_rows, identity_of
from thsub_engine import BoundedSum


class ModelWithReasons(Model):
    def __init__(self, window, key):
        super().__init__(window, key)
        self.steps = []  # for each delta that has yet to be checked, what decides its reasons
        self.cause = "deleted"  # of a key that loses its row in this step

    def possible_reasons(self, delta):
        """Take the next delta's step, and list the reasons that each row of its `left` may have."""
        query, is_new, cause, current, in_span = self.steps.pop(0)
        if is_new or isinstance(query, BoundedSum):
            return [{"resubscribed" if is_new else "changed"}] * len(delta.left)
        names, causes = self.key or ["_seq"], {cause}
        if query.over:  # a row that is replaced counts as deleted from its group
            current = in_span = list(group_rows(query.over, in_span))
            names, causes = query.over.by, {cause, "deleted"}
        held = {tuple(map(row.get, names)): row["_seq"] for row in current}
        kept = {row["_seq"] for row in in_span}

        def reasons(row):
            now = held.get(tuple(map(row.get, names)))
            if now != identity_of(row):
                return causes if now is None else {"changed"}
            return {"outranked" if now in kept else "expired"}

        return list(map(reasons, delta.left))

    def _close(self, start, end):
        self.cause = "expired"
        deltas = super()._close(start, end)
        self.cause = "deleted"
        return deltas

    def _publish(self):
        old = set(self.grounds)
        deltas = super()._publish()
        for name, *_ in deltas:
            query = self.queries[name]
            self.steps.append((query, name not in old, self.cause, self.current, self.spanned(query)[0]))
        return deltas
