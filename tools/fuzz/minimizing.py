"""Shortens a program for as long as it goes wrong in the same way."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from tools.fuzz.programs import Program, defined, variables
from tools.fuzz.verdicts import Verdict, reference


def minimize(
    program: Program, verdict: Verdict, judge: Callable[[Program], Verdict], tries: int
) -> tuple[Program, Verdict]:
    """Each try costs a compile, so the largest cuts come first."""
    seen = {program}
    while True:
        for candidate in map(_pruned, _candidates(program, verdict)):
            if candidate in seen or _size(candidate) >= _size(program) or not _is_valid(candidate):
                continue
            if len(seen) > tries:
                return program, verdict
            seen.add(candidate)
            found = judge(candidate)
            if found.kind == verdict.kind and (
                found.kind != "error" or found.subject == verdict.subject
            ):
                program, verdict = candidate, found
                break
        else:
            return program, verdict


def _size(program: Program) -> tuple[int, ...]:
    return len(program.body), len(program.leaves), len(program.outputs)


def _is_valid(program: Program) -> bool:
    try:
        reference(program)
    except (RuntimeError, IndexError, NameError):
        return False
    return bool(program.body)


def _candidates(program: Program, verdict: Verdict) -> Iterator[Program]:
    body = program.body
    plain = replace(program, leaves=())
    if verdict.subject in program.outputs:
        yield _needed_for(plain, [verdict.subject])
    elif (leaf := verdict.subject.removesuffix(".grad")) in program.leaves:
        yield replace(program, leaves=(leaf,))
    yield plain
    for name in filter(None, map(defined, body)):
        yield _needed_for(program, [name])
    # The first lines move to the setup, so that the rest gets the very same values.
    for count in dict.fromkeys((len(body) - 1, len(body) // 2, 1)):
        yield _hoisted(program, range(count))
    for number in reversed(range(len(body))):
        yield _without(program, number)
        if defined(body[number]):
            yield _hoisted(program, _sources(body, variables(body[number]), number + 1))
    for name in program.outputs:
        yield replace(program, outputs=tuple(each for each in program.outputs if each != name))


def _sources(lines: Sequence[str], names: Collection[str], end: int) -> list[int]:
    """The lines before `end` that `names` come from, with the writes that may reach them."""
    needed, kept = set(names), set[int]()
    while True:
        related = set(needed)
        for line in lines[:end]:
            if (name := defined(line)) and related & set(variables(line)):
                related.add(name)
        more = {
            number
            for number, line in enumerate(lines[:end])
            if variables(line)[0] in (needed if defined(line) else related)
        }
        if more == kept:
            return sorted(kept)
        kept = more
        needed.update(name for number in kept for name in variables(lines[number]))


def _needed_for(program: Program, names: Sequence[str]) -> Program:
    kept = _sources(program.body, names, len(program.body))
    return replace(program, body=tuple(program.body[each] for each in kept), outputs=tuple(names))


def _hoisted(program: Program, numbers: Collection[int]) -> Program:
    moved = tuple(program.body[each] for each in numbers)
    body = tuple(line for number, line in enumerate(program.body) if number not in numbers)
    made = tuple(filter(None, map(defined, moved)))
    shorter = Program(
        program.setup + moved, body, tuple(each for each in program.outputs if each not in made)
    )
    if not program.leaves:
        return shorter
    inputs = shorter.load()[1] if _is_valid(shorter) else {}
    floats = (name for name in made if name in inputs and inputs[name].is_floating_point())
    return replace(shorter, leaves=(*program.leaves, *floats))


def _without(program: Program, number: int) -> Program:
    """The lines that use its result go too, and what they read becomes an output."""
    gone, body, freed = set[str | None](), list[str](), list[str]()
    for place, line in enumerate(program.body):
        if place == number or gone & set(variables(line)):
            gone.add(defined(line))
            freed += variables(line)
        else:
            body.append(line)
    made = set(map(defined, body))
    outputs = (name for name in dict.fromkeys((*program.outputs, *freed)) if name in made)
    return replace(program, body=tuple(body), outputs=tuple(outputs))


def _pruned(program: Program) -> Program:
    """Without the setup that nothing uses."""
    inputs = program.inputs
    setup = tuple(program.setup[n] for n in _sources(program.setup, inputs, len(program.setup)))
    leaves = tuple(name for name in program.leaves if name in inputs)
    return replace(program, setup=setup, leaves=leaves)
