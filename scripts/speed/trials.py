"""The search for the fastest peer and setting on a workload."""

import json
import sys
from pathlib import Path

from rounds import RunFailed

from speed.models import Model
from speed.peers import Peer
from speed.workloads import Rates, Workload

Choice = tuple[Peer, str]

# A peer's leaders are its best settings, of those that reach this share of the best peer's speed.
N_LEADERS, LEADING_SHARE = 2, 0.6


class Trials:
    """Keeps its runs in a file, under the peers' names. One that fails is tried again next time."""

    def __init__(
        self, path: Path, peers: list[Peer], avx2_peers: list[Peer], small: Model | None
    ) -> None:
        self.path, self.peers, self.avx2_peers, self.small = path, peers, avx2_peers, small
        self.runs: dict[str, list[Rates]] = json.loads(path.read_text()) if path.exists() else {}
        self.failed: set[str] = set()

    def best_rates(self, model: Model, w: Workload, choice: Choice, n_runs: int) -> Rates:
        peer, setting = choice
        key = f"{model.name}; {w}; {peer.name}; {setting}"
        runs = self.runs.setdefault(key, [])
        while len(runs) < n_runs and key not in self.failed:
            try:
                runs.append(peer.measure(model, w, setting))
            except RunFailed as failure:
                print(failure, file=sys.stderr)
                self.failed.add(key)
            print(f"{key}: {runs}", file=sys.stderr)
            self.path.write_text(json.dumps(self.runs, indent=1))
        return {phase: max((rates[phase] for rates in runs), default=0) for phase in w.phases}

    def leaders(self, model: Model, w: Workload, phase: str, choices: list[Choice]) -> list[Choice]:
        """Fastest first. Noise only slows a run, so they run again and are judged by their best,
        unless one run is long enough to even it out."""

        def rate(choice: Choice, n_runs: int = 1) -> float:
            return self.best_rates(model, w, choice, n_runs)[phase]

        ranked = sorted(filter(rate, choices), key=rate, reverse=True)
        if not ranked:
            raise SystemExit(f"no peer can run {w}; see --peer and --avx2-peer")
        leaders: list[Choice] = []
        for choice in ranked:
            n_ahead = sum(peer == choice[0] for peer, _ in leaders)
            if n_ahead < N_LEADERS and rate(choice) >= LEADING_SHARE * rate(ranked[0]):
                leaders.append(choice)
        n_runs = 1 if model.is_large and w.prefill else 2
        return sorted(leaders, key=lambda choice: rate(choice, n_runs), reverse=True)

    def fastest(self, model: Model, w: Workload, phase: str) -> Choice:
        """A large model's prefill is slow to try, so it gets only the small model's leaders."""
        w = w.only(phase)
        peers = self.avx2_peers if w.avx2 else self.peers
        choices = [(peer, setting) for peer in peers for setting in peer.settings(model, w, phase)]
        if model.is_large and self.small and w.prefill and not (w.only_starts or model.has_experts):
            choices = self.leaders(self.small, w, phase, choices)
        return self.leaders(model, w, phase, choices)[0]
