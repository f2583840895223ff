"""Renders templates through the probe, whose clock stands at 26 July 2024."""

import json

from support import launch

PROBE = launch.BUILD / "tests" / "text_jinja_probe_jinja"


def render_all(cases):
    """For each (template, variables), {"text": ...} or {"error": ...}."""
    lines = [json.dumps({"template": template, "vars": given}) + "\n" for template, given in cases]
    done = launch.run([PROBE], stdin="".join(lines))
    assert done.returncode == 0 and done.stdout.count("\n") == len(lines), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def render(template, **variables):
    return render_all([(template, variables)])[0]
