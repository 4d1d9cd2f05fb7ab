"""IR for a script's steps, which `batch/script.py` describes, and for the loop in which threads take members.

A step's record holds its function, its units of work, its first tick and its end, and then its own fields.
"""

from flowsim.methods.statevector.cpu.ir import Function, Operand, StateFunction, Vector

RECORD_WORDS, OWN_FIELDS = 16, 4
JOB = (
    "taken *steps count split jobs is_by_thread *ket *bra state_bytes *numbers number_bytes *sums sum_bytes "
    "*outputs output_bytes *scratch scratch_bytes *coefficients coefficient_bytes "
    "*windows *laps *shared *places *varying columns member_stride"
)
"""What one call is given. With a `split` above 1 it takes a single step, and threads share its units."""
FIELDS = {
    "bind": "*calls *places *weights count size",
    "grow": "start stop",
    "evolve": "*header *sources count on_bra",
    "read": "*inside *outside *bounds *groups *masks bits outer parts terms first has_bra",
    "total": "first count parts source",
    "traces": "*diagonal *terms count first",
    "multiply": "*groups *terms count runs",
}

_POINTERS, _INTEGERS = "record job ket bra numbers sums outputs scratch coefficients", "member unit low high"


class StepFunction(StateFunction):
    def __init__(self, vector: Vector, name: str) -> None:
        super().__init__(vector, name, _POINTERS, _INTEGERS)
        self.lane_bits = vector.lanes.bit_length() - 1
        self.own = self.fields(self.at("i64", "%record", OWN_FIELDS), FIELDS[name])

    def narrowed(self, value: str) -> str:
        return value if self.vector == self.wide else self.let(f"fptrunc double {value} to float")

    def sign(self, index: Operand, mask: Operand) -> str:
        """-1 where the two share an odd number of bits, else 1."""
        return self.load("double", "@signs", self.parity(index, mask))


def _job(code: Function) -> dict[str, str]:
    return dict(zip(JOB.replace("*", "").split(), code.fields("%job", JOB), strict=True))


def _bind(vector: Vector) -> str:
    code = StepFunction(vector, "bind")
    (*tables, count, size), job = code.own, _job(code)
    code.do(f"call void @llvm.memcpy.p0.p0.i64(ptr %numbers, ptr {job['shared']}, i64 {size}, i1 false)")
    with code.loop(0, job["columns"]) as columns:
        place, first = code.fields(code.at("[2 x i64]", job["places"], columns.index), "place first")
        index = code.integer("add", code.integer("mul", "%member", job["member_stride"]), first)
        code.store("double", code.load("double", job["varying"], index), "%numbers", place)
    code.call("@run_tape", (*tables, "%numbers"), [count])
    return code.text()


def _grow(vector: Vector) -> str:
    code = StepFunction(vector, "grow")
    start, stop = code.own
    size = code.integer("sub", stop, start)
    code.do(f"call void @llvm.memset.p0.i64(ptr {code.at('i8', '%ket', start)}, i8 0, i64 {size}, i1 false)")
    with code.when(code.integer("icmp eq", start, 0)):
        code.store(vector.real, "1.0", "%ket")
    return code.text()


def _evolve(vector: Vector) -> str:
    code = StepFunction(vector, "evolve")
    header, sources, count, on_bra = code.own
    with code.loop(0, count) as rows:
        own, target = (
            code.at(f"[{vector.lanes} x {kind}]", table, rows.index)
            for kind, table in (("i32", sources), (vector.real, "%coefficients"))
        )
        for lane in range(vector.lanes):
            place = code.let(f"sext i32 {code.load('i32', own, lane)} to i64")
            code.store(vector.real, code.narrowed(code.load("double", "%numbers", place)), target, lane)
    state = code.select(code.integer("icmp ne", on_bra, 0), "ptr", "%bra", "%ket")
    code.call("@run_tile", (header, "%coefficients", state, "%scratch"), ("%unit", "%low", "%high"))
    return code.text()


def _total(vector: Vector) -> str:
    code = StepFunction(vector, "total")
    first, count, parts, source = code.own
    rows = code.select(
        code.integer("icmp eq", parts, 0), "ptr", code.at("double", "%numbers", source), "%sums"
    )
    with code.loop(0, count) as terms:
        with code.loop(0, code.bound("max", parts, 1), [("double", "0.0")]) as summed:
            index = code.integer("add", code.integer("mul", summed.index, count), terms.index)
            summed.carried = [
                code.let(f"fadd double {summed.carried[0]}, {code.load('double', rows, index)}")
            ]
        code.store("double", summed.carried[0], "%outputs", code.integer("add", first, terms.index))
    return code.text()


def _traces(vector: Vector) -> str:
    code = StepFunction(vector, "traces")
    diagonal, terms, count, first = code.own
    flip, signs = code.fields(code.at("[2 x i64]", terms, "%unit"), "flip signs")
    with code.loop(0, count, [("double", "0.0")] * 2) as loop:
        parts = code.amplitude("%ket", code.integer("xor", code.load("i64", diagonal, loop.index), flip))
        sign = code.sign(loop.index, signs)
        loop.carried = [
            code.let(f"fadd double {total}, {code.let(f'fmul double {sign}, {part}')}")
            for total, part in zip(loop.carried, parts, strict=True)
        ]
    for part, total in enumerate(loop.carried):
        code.store(
            "double", total, code.at("[2 x double]", code.at("double", "%outputs", first), "%unit"), part
        )
    return code.text()


def _script() -> str:
    """The first member notes the time after each step, as a sample of where the time goes."""
    code = Function("run_script", "job", "thread")
    job = _job(code)

    def row(start: str, stride: str, number: str) -> str:
        return code.at("i8", job[start], code.integer("mul", job[stride], number))

    is_split = code.integer("icmp sgt", job["split"], 1)
    with code.shared_out("%job", job["jobs"]) as turn:
        member, unit = (code.integer(operation, turn, job["split"]) for operation in ("udiv", "urem"))
        held = code.select(code.integer("icmp ne", job["is_by_thread"], 0), "i64", "%thread", member)
        pointers = (
            *(row(state, "state_bytes", held) for state in ("ket", "bra")),
            row("numbers", "number_bytes", held),
            row("sums", "sum_bytes", held),
            row("outputs", "output_bytes", member),
            row("scratch", "scratch_bytes", "%thread"),
            row("coefficients", "coefficient_bytes", "%thread"),
        )
        has_window = code.let(f"icmp ne ptr {job['windows']}, null")
        window = code.select(has_window, "ptr", code.at("[2 x i64]", job["windows"], member), "@always")
        since, until = code.fields(window, "since until")

        def note(lap: Operand) -> None:
            with code.when(code.integer("icmp eq", turn, 0)):
                code.let(f"call i32 @timespec_get(ptr {code.at('[2 x i64]', job['laps'], lap)}, i32 1)")

        note(0)
        with code.loop(0, job["count"]) as steps:
            record = code.at(f"[{RECORD_WORDS} x i64]", job["steps"], steps.index)
            function, units, start, end = code.fields(record, "*function units start end")
            low, high = code.bound("max", start, since), code.bound("min", end, until)
            with code.when(code.integer("icmp slt", low, high)):
                ticks = [code.integer("sub", tick, start) for tick in (low, high)]
                with code.loop(
                    unit, code.select(is_split, "i64", code.integer("add", unit, 1), units)
                ) as own:
                    code.call(function, (record, "%job", *pointers), (member, own.index, *ticks))
            note(code.integer("add", steps.index, 1))
    return code.text()


def steps_text(vector: Vector) -> str:
    """Without the steps for Pauli strings. It calls the tape's code and the passes'."""
    declarations = (
        "@signs = private constant [2 x double] [double 1.0, double -1.0]\n"
        f"@always = private constant [2 x i64] [i64 0, i64 {1 << 62}]\n"
        "declare i32 @timespec_get(ptr, i32)\n"
    )
    return (
        declarations
        + _script()
        + "".join(write(vector) for write in (_bind, _grow, _evolve, _total, _traces))
    )
