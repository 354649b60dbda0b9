"""A search server as a function of its data, and random data and searches for it.

A shard runs `Search.answer` on its own partition. One server that holds everything runs the same
function on all the partitions. Requests and replies are dictionaries in the shape of index.proto.
"""

from typing import NamedTuple

TOPICS = ["cats", "dogs & more", "élan"]
MAX_END = 24  # The routes' `top_k.max`.

# Few values make ties and duplicates common. A double cannot tell the large neighbours apart.
# None leaves a field unset.
HIT_VALUES = {
    "id": [0, 1, 2, 9, 10, 300, 2**53, 2**53 + 1, 2**63, 2**64 - 2, 2**64 - 1],
    "score": [-2.5, 0, 0.0, 1e-7, 0.1, 1, 1.0, 9, 10, 1e21],
    "boost": [None, None, -(2**63), -(2**63) + 1, -1, 0, 7, 2**63 - 2, 2**63 - 1],
    "weight": [None, -0.5, 0, 0.25],
    "title": ["", "a", "a\n", 'a"', "ab", "B", "z", "é", "\uff5e", "\U0001f600"],
    "url": [None, None, "", "/a", "/é", "/b", "/c", "/d", "/e"],
    "key": [b"", b"\0", b"\0\0", b"a", b"a\0b", b"a\0c", b"\x7f", b"\x80", b"\xff"],
    "meta": [{"time": time} for time in (-(2**60) - 1, -(2**60), 0, 5)],
}
SORT_KEYS = ["id", "score", "boost", "weight", "title", "url", "key", "meta.time"]

NUMBER_RULES, BOOL_RULES = ["sum", "max", "min", "last"], ["any", "all", "last"]
FOLDS = {"sum": sum, "max": max, "min": min, "any": any, "all": all, "last": lambda v: v[-1]}
# For each statistic of a partition: its values, and the rules that may cover it.
STATISTICS = {
    "total": ([0, 3, -4, 2**59, 2**59 + 1], NUMBER_RULES),
    "drift": ([0, -7, -1, 12], NUMBER_RULES),
    "cost": ([0, -1.5, 0.25, 1024.125], NUMBER_RULES),
    "exact": ([True, True, False], BOOL_RULES),
    "size": ([None, 0, 9, 10, 2**61, 2**61 + 1], [*NUMBER_RULES, "others"]),
    "oldest": ([None, None, 0, -3, 8, -(2**59) - 1], [*NUMBER_RULES, "others"]),
    "load": ([None, 0, 0.5, -2.25], [*NUMBER_RULES, "others"]),
    "truncated": ([None, True, False], BOOL_RULES),
    "request_id": ([None, "", "r1", "r2"], ["last"]),
    "header": ([None, {"node": 2**64 - 1}, {"zone": "z"}, {"node": 1, "zone": "y"}], ["last"]),
}
ZEROS = {"total": 0, "drift": 0, "cost": 0, "exact": False}  # These fields have no presence.


def without_unset(fields):
    return {name: value for name, value in fields.items() if value is not None}


def pruned(value):
    """Drops the members that are empty arrays or objects, as many servers do."""
    if isinstance(value, list):
        return [pruned(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    members = {name: pruned(member) for name, member in value.items()}
    return {name: member for name, member in members.items() if member not in ([], {})}


def lookup(fields, path):
    for name in path.split("."):
        fields = (fields or {}).get(name)
    return fields


def random_partition(random, name):
    """Returns one shard's hits and statistics for each topic. An empty topic may have neither."""

    def topic():
        count = random.choice([0, 0, 1, 3, 8, 30])
        if count == 0 and random.random() < 0.5:
            return {}
        hits = [
            without_unset({field: random.choice(values) for field, values in HIT_VALUES.items()})
            | {"origin": f"{name}/{i}"}
            for i in range(count)
        ]
        statistics = {field: random.choice(values) for field, (values, _) in STATISTICS.items()}
        return without_unset(statistics) | {"hits": hits, "warnings": [name] * random.randrange(3)}

    return {name: topic() for name in TOPICS}


class Search(NamedTuple):
    """One way to search, which the servers implement and a route's `merge` describes."""

    method: str
    layout: str  # "hits", "arrays", or "count" for a reply with statistics only.
    by: list  # Of (path, order).
    unique: str  # A path, or None.
    size: int  # The size of a page that the request does not limit.
    limit_from: str  # A path in the request, or None.
    offset_from: str
    rules: dict  # For each statistic.
    is_typed: bool

    @classmethod
    def random(cls, random, is_typed, has_nested_request):
        layout = random.choice(["hits", "hits", "hits", "arrays", "count"])
        keys = random.sample(SORT_KEYS, random.randint(1, 3)) if layout == "hits" else ["score"]
        paging = [(None, None), (None, "offset"), ("limit", None), *[("limit", "offset")] * 2]
        paging += [("page.size", "page.skip")] * has_nested_request
        return cls(
            random.choice(["Flat", "Nested", "Batch"]),
            layout,
            [(key, random.choice(["ascending", "descending"])) for key in keys],
            random.choice([None, "id", "url", "key", "meta.time"]) if layout == "hits" else None,
            random.randint(1, 12),
            *(paging[0] if layout == "count" else random.choice(paging)),
            {field: random.choice(rules) for field, (_, rules) in STATISTICS.items()},
            is_typed,
        )

    def merge(self):
        """Returns the route's `merge` setting."""
        prefix = "result." if self.method == "Nested" else ""
        merge = {"each": "results"} if self.method == "Batch" else {}
        for field, rule in self.rules.items():
            if rule == "others":
                merge["others"] = "last"
            else:
                merge.setdefault(rule, []).append(prefix + field)
        if self.layout == "count":
            return merge

        (key, order), *more_keys = self.by
        if self.layout == "arrays":
            arrays = [f"{prefix}ids", f"{prefix}origins"]
            merge |= {"field": f"{prefix}scores", "with": arrays, "order": order}
        elif more_keys:
            by = [k if o == "descending" else {"field": k, "order": o} for k, o in self.by]
            merge |= {"field": f"{prefix}hits", "by": by}
        else:
            merge |= {"field": f"{prefix}hits", "by": key, "order": order}
        top_k = {"from": self.limit_from, "default": self.size, "max": MAX_END}
        merge["top_k"] = top_k if self.limit_from else self.size
        merge["offset"] = self.offset_from and {"from": self.offset_from}
        return without_unset(merge | {"unique": self.unique})

    def random_request(self, random):
        count = random.randint(1, 4) if self.method == "Batch" else 1
        request = {"topics": random.choices(TOPICS, k=count)}
        for path in filter(None, [self.limit_from, self.offset_from]):
            *parents, name = path.split(".")
            if (value := random.choice([None, 0, 1, 2, 5, 12, 13])) is not None:
                (request.setdefault(parents[0], {}) if parents else request)[name] = value
        return request

    def page(self, request):
        """Returns the positions at which the requested page starts and ends."""
        start = self.offset_from and lookup(request, self.offset_from) or 0
        return start, start + (self.limit_from and lookup(request, self.limit_from) or self.size)

    def answer(self, partitions, request):
        results = [
            self._result([partition[topic] for partition in partitions], *self.page(request))
            for topic in request["topics"]
        ]
        shapes = {"Nested": {"result": results[0]}, "Batch": {"results": results}}
        return pruned(shapes.get(self.method, results[0]))

    def _result(self, parts, start, end):
        result = {"warnings": [warning for part in parts for warning in part.get("warnings", [])]}
        for field, rule in self.rules.items():
            absent = ZEROS.get(field) if self.is_typed else None
            if values := [v for part in parts if (v := part.get(field, absent)) is not None]:
                result[field] = FOLDS["last" if rule == "others" else rule](values)
        hits = self._ranked([hit for part in parts for hit in part.get("hits", [])])[start:end]
        if self.layout == "hits":
            result["hits"] = hits
        if self.layout == "arrays":
            for name in "score", "id", "origin":
                result[f"{name}s"] = [hit[name] for hit in hits]
        return result

    def _ranked(self, hits):
        """Python's sort is stable, so ties keep their order. Hits without a key rank last."""
        for path, order in reversed(self.by):
            keyed = [hit for hit in hits if lookup(hit, path) is not None]
            keyed.sort(key=lambda hit: lookup(hit, path), reverse=order == "descending")
            hits = keyed + [hit for hit in hits if lookup(hit, path) is None]
        best = {}
        for position, hit in enumerate(hits):
            value = lookup(hit, self.unique) if self.unique else None
            best.setdefault(("position", position) if value is None else value, hit)
        return list(best.values())
