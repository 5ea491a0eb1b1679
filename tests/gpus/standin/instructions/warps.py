"""Instructions in which a warp's threads offer values, wait for each other, and read the offers."""

from tests.gpus.standin.frames import Frame
from tests.gpus.standin.ptx import Instruction, elements_of

_SHAPES = {"f16": "m16n8k16", "bf16": "m16n8k16", "tf32": "m16n8k8"}


def _offer(frame: Frame, values: list[str]) -> str:
    offers = (f"t->thread.offers[{at}] = {each};" for at, each in enumerate(values))
    return " ".join([*offers, frame.wait("AWAITS_WARP")])


def _shuffle(frame: Frame, instruction: Instruction) -> str:
    results, x, amount, bounds, _ = instruction.operands
    result, _, is_valid = results.partition("|")
    mode = f"SHUFFLE_{instruction.modifiers[1].upper()}"
    source = f"shuffle_source({mode}, t->thread.lane, {frame.bits(amount)}, {frame.bits(bounds)})"
    return (
        f"{_offer(frame, [frame.bits(x)])} {{ int lane = {source}; "
        f"{frame.bits(result)} = offered[lane < 0 ? t->thread.lane : lane][0]; "
        f"{frame.bits(is_valid or '_')} = lane >= 0; }}"
    )


def _multiply_matrices(frame: Frame, instruction: Instruction) -> str:
    if _SHAPES.get(instruction.types[1]) not in instruction.modifiers:
        raise NotImplementedError(f"mma with the modifiers {instruction.modifiers}")
    results, a, b, sums = ([*map(frame.bits, elements_of(each))] for each in instruction.operands)
    total, factor = instruction.types[:2]
    # A register holds two `f16` sums.
    halves = 4 // len(results)

    def element(number: int) -> str:
        shift = number % halves * 16
        start = f"{total}_of({sums[number // halves]} >> {shift})"
        value = (
            f"mma_element(t->thread.lane, {number}, {start}, {factor}_of, {2 - (factor == 'tf32')})"
        )
        return f"bits_of_{total}({value}) << {shift}"

    lines = [
        f"{each} = {' | '.join(element(at * halves + half) for half in range(halves))};"
        for at, each in enumerate(results)
    ]
    return " ".join([_offer(frame, a + b), *lines])


def _load_matrices(frame: Frame, instruction: Instruction) -> str:
    results, row = instruction.operands
    is_transposed = int("trans" in instruction.modifiers)
    lines = [
        f"{frame.bits(each)} = load_fragment(t->thread.lane, {matrix}, {is_transposed});"
        for matrix, each in enumerate(elements_of(results))
    ]
    return " ".join([_offer(frame, [frame.address(row)]), *lines])


RULES = {"shfl": _shuffle, "mma": _multiply_matrices, "ldmatrix": _load_matrices}
