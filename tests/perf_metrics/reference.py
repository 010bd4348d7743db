"""perf's expressions, read and evaluated without any of verbstat's code. NaN stands for null."""

import math
import operator
import re

NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e-?\d+)?")
TOKEN = re.compile(r"#[\w.]+|\d*\.?\d+e-\d+|(?:\\[-,=]|[\w.:@?])+|\S")
LOOSEST_FIRST = (("|",), ("^",), ("&",), ("<", ">"), ("+", "-"), ("*", "/", "%"))
OF_NAME = ("source_count", "has_event", "strcmp_cpuid_str")
OF_TWO = {"|": lambda a, b: bool(a or b), "&": lambda a, b: bool(a and b),
          "^": lambda a, b: bool(a) != bool(b), "<": operator.lt, ">": operator.gt, "+": operator.add,
          "-": operator.sub, "*": operator.mul, "/": lambda a, b: a / b if b else math.nan,
          "%": lambda a, b: math.fmod(int(a), int(b)) if int(b) else math.nan,
          "min": min, "max": max, "d_ratio": lambda a, b: a / b if b else 0}


class Malformed(Exception):
    pass


def parse(text):
    """A tree of tuples, found by cutting the tokens at their loosest operator."""
    stack = [[]]
    for token in TOKEN.findall(text):
        if token == "(":
            stack.append([])
        elif token == ")" and len(stack) > 1:
            inner = stack.pop()
            stack[-1].append(inner)
        else:
            stack[-1].append(token)
    if len(stack) > 1:
        raise Malformed(text)
    return _tree(stack[0])


def _tree(items):
    if "if" in items and "else" in items:
        first, second = items.index("if"), items.index("else")
        return "if", _tree(items[first + 1:second]), _tree(items[:first]), _tree(items[second + 1:])
    for marks in LOOSEST_FIRST:
        for at in range(len(items) - 1, 0, -1):
            if items[at] in marks and not any(items[at - 1] in level for level in LOOSEST_FIRST):
                return items[at], _tree(items[:at]), _tree(items[at + 1:])
    match items:
        case ["-", *rest]:
            return "-", ("number", 0), _tree(rest)
        case [list(inner)]:
            return _tree(inner)
        case ["min" | "max" | "d_ratio" as function, list(inner)] if "," in inner:
            return function, _tree(inner[:inner.index(",")]), _tree(inner[inner.index(",") + 1:])
        case [function, [str(name)]] if function in OF_NAME:
            return function, _plain(name)
        case [str(word)] if NUMBER.fullmatch(word) or word == "NaN":
            return "number", float(word)
        case [str(word)] if re.match(r"#?\w", word) and word not in ("if", "else"):
            return "name", _plain(word)
    raise Malformed(items)


def _plain(name):
    return name.replace("\\", "").replace("@", "/")


def evaluate(tree, look_up):
    """`look_up(kind, name)` gives each leaf. Every leaf is asked for, needed or not."""
    kind, *parts = tree
    if kind == "number":
        return parts[0]
    if kind == "name" or kind in OF_NAME:
        return look_up(kind, parts[0])
    values = [evaluate(part, look_up) for part in parts]
    if kind == "if":
        return math.nan if math.isnan(values[0]) else values[1] if values[0] else values[2]
    known = [value for value in values if not math.isnan(value)]
    if len(known) == 2:
        return float(OF_TWO[kind](*values))
    return 1.0 if kind == "|" and any(known) else 0.0 if kind == "&" and not all(known) else math.nan
