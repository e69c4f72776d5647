"""Runs CTest in each build folder, and names what failed or was skipped.

A GoogleTest case counts as one test, as does a CTest test that has no such cases.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# CI has no GPU. It has all else, so any other skip there hides a fault.
MAY_SKIP_IN_CI = "gpudirect"

# CTest cuts a passing test's output to 1 KiB by default, which would hide skipped cases.
OUTPUT_LIMIT = str(1 << 28)

CASE = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] (\S+?)(?:, where .*)? \(\d+ ms\)$", re.MULTILINE)
VERDICTS = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
# From mild to grave: a case that two guests ran gets the graver verdict.
GRAVITY = ("passed", "skipped", "failed")


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: str
    may_skip: bool = False


def ctest_verdict(test: ElementTree.Element) -> str:
    status = test.get("status")
    if status == "run":
        return "passed"
    # CTest also reports a test whose program is missing as skipped.
    skip = test.find("skipped")
    on_purpose = skip is not None and skip.get("message", "").startswith("SKIP_")
    return "skipped" if on_purpose or status == "disabled" else "failed"


def outcomes_of(test: ElementTree.Element, name: str, may_skip: bool) -> list[Outcome]:
    cases: dict[str, str] = {}
    for word, case in CASE.findall(test.findtext("system-out", "")):
        cases[case] = max(VERDICTS[word], cases.get(case, "passed"), key=GRAVITY.index)
    found = [Outcome(f"{name}: {case}", verdict, may_skip) for case, verdict in cases.items()]
    whole = ctest_verdict(test)
    # A crash, or a leak found at exit, fails the program and none of its cases.
    if not cases or (whole != "passed" and whole not in cases.values()):
        found.append(Outcome(name, whole, may_skip))
    return found


def run_ctest(build: Path, options: list[str]) -> list[Outcome]:
    ctest = ["ctest", "--test-dir", str(build)]
    report = build.resolve() / "junit.xml"
    report.unlink(missing_ok=True)
    jobs = os.environ.get("CTEST_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    command = [*ctest, "--output-on-failure", "--output-junit", str(report), "--parallel", jobs]
    for kind in ("passed", "failed"):
        command += [f"--test-output-size-{kind}", OUTPUT_LIMIT]
    plain = os.environ | {"GTEST_COLOR": "no", "GTEST_BRIEF": "0", "GTEST_PRINT_TIME": "1"}
    status = subprocess.run([*command, *options], env=plain, check=False).returncode

    outcomes = []
    if report.exists():
        listing = subprocess.check_output([*ctest, "--show-only=json-v1", "-L", MAY_SKIP_IN_CI])
        excused = {test["name"] for test in json.loads(listing)["tests"]}
        for test in ElementTree.parse(report).iter("testcase"):
            name = test.attrib["name"]
            outcomes += outcomes_of(test, f"{build.name}: {name}", name in excused)
    if status != 0 and all(outcome.verdict != "failed" for outcome in outcomes):
        outcomes.append(Outcome(f"{build.name}: ctest ended with status {status}", "failed"))
    return outcomes


def summarize(outcomes: list[Outcome], in_ci: bool) -> bool:
    """Prints the summary, and returns whether the run is a success."""
    counts = dict.fromkeys(VERDICTS.values(), 0)
    print()
    for outcome in sorted(outcomes, key=lambda outcome: GRAVITY.index(outcome.verdict)):
        verdict, remark = outcome.verdict, ""
        if verdict == "skipped" and in_ci and not outcome.may_skip:
            verdict, remark = "failed", f" (skipped; in CI only {MAY_SKIP_IN_CI} tests may skip)"
        counts[verdict] += 1
        if verdict != "passed":
            print(f"{verdict}: {outcome.name}{remark}")
    if not outcomes:
        print("No test ran.")
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return bool(outcomes) and counts["failed"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, action="append", required=True)
    parser.add_argument("options", nargs="*", help="for CTest, after --")
    arguments = parser.parse_args()
    outcomes = [found for build in arguments.build for found in run_ctest(build, arguments.options)]
    return 0 if summarize(outcomes, os.environ.get("CI") == "true") else 1


if __name__ == "__main__":
    sys.exit(main())
