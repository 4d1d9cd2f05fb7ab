"""IR for the loops that read a state. `Backend` says what each computes. All sums are in double."""

from flowsim.methods.statevector.cpu.ir import StateFunction, Vector


def _reader(vector: Vector, name: str, pointers: str, integers: str) -> StateFunction:
    """Each function also takes the range of its outer loop."""
    return StateFunction(vector, name, pointers, f"{integers} start stop")


def _copy(vector: Vector, name: str) -> str:
    code = _reader(vector, name, "state window rows columns", "width")
    with code.loop("%start", "%stop") as rows:
        row, first = code.load("i64", "%rows", rows.index), code.integer("mul", rows.index, "%width")
        with code.loop(0, "%width") as columns:
            index = code.integer("xor", row, code.load("i64", "%columns", columns.index))
            entry = code.at("[2 x double]", "%window", code.integer("add", first, columns.index))
            if name == "read_window":
                for part, value in enumerate(code.amplitude("%state", index)):
                    code.store("double", value, entry, part)
            else:
                for part in range(2):
                    value = code.load("double", entry, part)
                    value = value if vector.real == "double" else code.let(f"fptrunc double {value} to float")
                    code.store(vector.real, value, code.real_part("%state", index), part * vector.lanes)
    return code.text()


def _leaf_weights(vector: Vector) -> str:
    code = _reader(vector, "leaf_weights", "state weights", "cells")
    wide = code.wide
    with code.loop("%start", "%stop") as leaves:
        first = code.integer("mul", leaves.index, "%cells")
        with code.loop(first, code.integer("add", first, "%cells"), [(wide, wide.constant(0))] * 2) as cells:
            parts = code.widened(code.cell("%state", cells.index))
            cells.carried = [
                code.multiply(wide, x, x, total) for x, total in zip(parts, cells.carried, strict=True)
            ]
        lanes = code.let(f"fadd {wide} {cells.carried[0]}, {cells.carried[1]}")
        total = code.let(f"call double @llvm.vector.reduce.fadd.v{wide.lanes}f64(double 0.0, {wide} {lanes})")
        code.store("double", total, "%weights", leaves.index)
    return code.text()


def _locate(vector: Vector) -> str:
    """One walk through each leaf serves all its shots. Rounding can never pick an amplitude of 0."""
    code = _reader(vector, "locate", "state leaves starts depths found", "size")
    with code.loop("%start", "%stop") as leaves:
        first = code.integer("mul", code.load("i64", "%leaves", leaves.index), "%size")
        end, starts = code.integer("add", first, "%size"), code.at("i64", "%starts", leaves.index)
        walk = [("i64", first), ("double", "0.0"), ("i64", first)]
        with code.loop(code.load("i64", starts), code.load("i64", starts, 1), walk) as shots:
            depth, before = code.load("double", "%depths", shots.index), code.block
            test, step, done = code.label(), code.label(), code.label()
            code.do(f"br label %{test}")
            code.begin(test)
            index, total, last = shots.carried = [
                code.merge(kind, [(value, before), (f"%next{number}", step)])
                for number, ((kind, _), value) in enumerate(zip(walk, shots.carried, strict=True))
            ]
            short, inside = (
                code.let(f"fcmp ole double {total}, {depth}"),
                code.integer("icmp slt", index, end),
            )
            code.do(f"br i1 {code.let(f'and i1 {short}, {inside}')}, label %{step}, label %{done}")
            code.begin(step)
            squares = [code.let(f"fmul double {part}, {part}") for part in code.amplitude("%state", index)]
            weight = code.let(f"fadd double {squares[0]}, {squares[1]}")
            code.do(f"%next0 = add i64 {index}, 1")
            code.do(f"%next1 = fadd double {total}, {weight}")
            code.do(
                f"%next2 = select i1 {code.let(f'fcmp ogt double {weight}, 0.0')}, i64 {index}, i64 {last}"
            )
            code.do(f"br label %{test}")
            code.begin(done)
            code.store("i64", last, "%found", shots.index)
    return code.text()


def measure_text(vector: Vector) -> str:
    copies = _copy(vector, "read_window") + _copy(vector, "write_window")
    return copies + "".join(write(vector) for write in (_leaf_weights, _locate))
