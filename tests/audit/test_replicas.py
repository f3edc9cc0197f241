"""Which weights are replicas, in a model that is sharded in part."""

from harness.audit.replicas import Replicas
from parity_recorder.events import Site, Step, Weight


def stepped(norm_gradient_is_shared):
    replicas = Replicas()
    for rank in "01":
        shared = "" if norm_gradient_is_shared else rank
        hashes = {
            "norm.weight": ("ones", f"g{shared}", f"w{shared}"),
            "head.weight": (rank, rank, rank),
            "head.bias": ("zeros", rank, rank),
        }
        weights = [Weight(name, 4, "float32", True, hashes=each) for name, each in hashes.items()]
        replicas.step(Step(Site(0, "update"), "SGD", weights, int(rank)))
    return replicas


def test_shards_are_not_compared():
    replicas = stepped(norm_gradient_is_shared=True)
    assert (replicas.findings, replicas.remarks[0].message.endswith(": head.")) == ([], True)


def test_a_replica_beside_shards_is():
    (finding,) = stepped(norm_gradient_is_shared=False).findings
    assert (finding.tensor, finding.also, finding.variant) == ("norm.weight", [], "gradient_not_synchronized")
