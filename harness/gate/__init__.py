"""Judge a run, alone or against an earlier one, and put shards together."""

from harness.gate.changes import Change, Kind
from harness.gate.judgement import Judgement, judge
from harness.gate.merge import merge_runs

__all__ = ["Change", "Judgement", "Kind", "judge", "merge_runs"]
