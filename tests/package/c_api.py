#!/usr/bin/env python3
"""Holds the C API to its baseline, c_api.baseline, or extends the baseline.

Each line of the baseline is one fact, written as a C macro call. The compiler checks the facts
against the header, and the linker checks that the library has each function.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
BASELINE = HERE / "c_api.baseline"
HEADER = HERE.parents[1] / "include/adverb/adverb.h"

CHECKS = """
#define SAME(a, b) __builtin_types_compatible_p(__typeof__(a)*, __typeof__(b)*)
#define HOLDS(name, fact) _Static_assert(fact, #name " differs from the baseline");
#define CONSTANT(name, value) HOLDS(name, name == value)
#define TYPE(name, type) HOLDS(name, SAME(name, type))
#define FUNCTION(name, type) TYPE(name, type) __typeof__(type)* use_##name = name;
#define FIXED_STRUCT(name, size, align) HOLDS(name, sizeof(name) == size && _Alignof(name) == align)
#define GROWING_STRUCT(name, size, align) \\
  HOLDS(name, sizeof(name) >= size && _Alignof(name) == align)
#define FIELD(owner, name, offset, size, type) \\
  HOLDS(owner.name, offsetof(owner, name) == offset && sizeof(((owner*)0)->name) == size && \\
                    SAME(((owner*)0)->name, type))
"""

BLOCK = r"(?:struct|enum)\s*\w*\s*\{[^}]*\}"
STATEMENT = re.compile(rf"(?:{BLOCK}|[^;])*;")
# The declared name is that of a function pointer, or else the last before any brackets.
DECLARATION = re.compile(r"[^(]*\(\*(\w+)\)\(.*|[^(\[,:{]*?(\w+)(?:[(\[].*)?")


class ApiError(Exception):
    pass


def run(*command: str | Path, text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ApiError(done.stderr)
    return done.stdout


def cc(text: str, *options: str | Path) -> str:
    compiler = os.environ.get("CC", "cc")
    return run(compiler, "-std=c11", "-xc", "-", "-xnone", *options, text=text)


def split_declaration(text: str) -> tuple[str, str]:
    """Splits "int* name[2]" into "name" and "int*[2]"."""
    match = DECLARATION.fullmatch(text)
    if not match:
        raise ApiError(f"c_api.py cannot read the declaration `{text}`. Simplify it, or teach it.")
    group = 1 if match[1] else 2
    return match[group], text[: match.start(group)].rstrip() + text[match.end(group) :]


def struct_facts(name: str, body: str) -> Iterator[list[str]]:
    fields = [split_declaration(field.strip()) for field in body.split(";")[:-1]]
    kind = "GROWING" if fields[0][0] == "struct_size" else "FIXED"
    yield [f"{kind}_STRUCT({name}, %jd, %jd)", f"sizeof({name})", f"_Alignof({name})"]
    for field, its_type in fields:
        numbers = [f"offsetof({name}, {field})", f"sizeof((({name}*)0)->{field})"]
        yield [f"FIELD({name}, {field}, %jd, %jd, {its_type})", *numbers]


def fact_formats(header: Path) -> Iterator[list[str]]:
    """Yields, for each fact, a format for printf and the expressions that fill it."""
    own_lines = re.sub(r"(?m)^#include .*", "", header.read_text())
    for name in re.findall(r"(?m)^#define (ADV_\w+) \(?-?\d", own_lines):
        yield [f"CONSTANT({name}, %jd)", name]
    code = cc(own_lines, "-E", "-P", "-D__attribute__(x)=")
    for found in STATEMENT.findall(" ".join(code.split())):
        statement = found.strip(" ;")
        if match := re.fullmatch(r"enum \{(.*)\}", statement):
            for name in re.findall(r"(?:^|,) ?(\w+)", match[1]):
                yield [f"CONSTANT({name}, %jd)", name]
        elif match := re.fullmatch(r"typedef struct \w+ \{(.*)\} (\w+)", statement):
            yield from struct_facts(match[2], match[1])
        else:
            name, its_type = split_declaration(statement.removeprefix("typedef "))
            kind = "TYPE" if statement.startswith("typedef ") else "FUNCTION"
            yield [f"{kind}({name}, {its_type})"]


def facts_of(header: Path) -> list[str]:
    lines = ["#include <stdio.h>", "int main(void) {"]
    for form, *numbers in fact_formats(header):
        values = "".join(f", (intmax_t){number}" for number in numbers)
        lines.append(f'printf("{form}\\n"{values});')
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "facts")
        cc("\n".join([*lines, "}"]), "-include", header, "-o", program)
        return run(program).splitlines()


def subject(fact: str) -> tuple[str, ...]:
    """What a fact is about. A struct has one fact for each size that it has had."""
    words = re.split(r"[(,] ?", fact)
    return tuple(words[: 3 if words[0] in ("FIELD", "GROWING_STRUCT") else 2])


def check(header: Path, library: Path, baseline: Path) -> list[str]:
    """Raises ApiError for a break. Returns the facts that the baseline lacks."""
    text = baseline.read_text()
    with tempfile.TemporaryDirectory() as folder:
        program = f'{CHECKS}#line 1 "{baseline.name}"\n{text}\nint main(void) {{}}\n'
        strict = ["-Werror", "-Wstrict-prototypes"]
        cc(program, *strict, "-include", header, library, "-o", Path(folder, "check"))

    known = {subject(fact) for fact in text.splitlines()}
    new = [fact for fact in facts_of(header) if subject(fact) not in known]
    # A field in what was padding moves nothing, but old programs leave anything there.
    for owner, size in re.findall(r"_STRUCT\((\w+), (\d+)", text):
        for name, offset in re.findall(rf"FIELD\({owner}, (\w+), (\d+)", "\n".join(new)):
            if int(offset) < int(size):
                raise ApiError(f"{owner}.{name} is new, and lies within the old {size} bytes.")
    return new


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "extend"])
    parser.add_argument("library", type=Path, help="libadverb.so")
    parser.add_argument("--header", type=Path, default=HEADER)
    parser.add_argument("--baseline", type=Path, default=BASELINE)
    arguments = parser.parse_args()
    try:
        new = check(arguments.header, arguments.library, arguments.baseline)
    except (ApiError, OSError) as error:
        print(f"{error}\nThe C API does not match its baseline. It may only grow.", file=sys.stderr)
        return 1
    if arguments.action == "extend":
        with arguments.baseline.open("a") as file:
            file.writelines(f"{fact}\n" for fact in new)
        print(f"Added {len(new)} facts to {arguments.baseline}.")
    elif new:
        print("The target extend_c_api_baseline would add these facts:", *new, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
