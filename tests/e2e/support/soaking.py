"""Running `plimsoll soak`, and reading its verdict."""

import json
import os

from support.server import plimsoll


def read_report(status, text):
    report = json.loads(text)
    report["failures"] = {each["fault"]: each["first"] for each in report["failures"]}
    report["kinds"] = {each["name"]: each for each in report["kinds"]}
    expected = (1, "fail") if report["failures"] else (0, "pass")
    assert (status, report["verdict"]) == expected
    return report


def soak(*arguments, **variables):
    result = plimsoll("soak", "--json", *arguments, env=os.environ | variables)
    assert result.stdout, result.stderr
    return read_report(result.returncode, result.stdout)
