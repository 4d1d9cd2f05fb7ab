"""`python hiprtc.py LIBRARY OPTION...` compiles stdin to a code object on stdout. It needs no GPU.

It is a process of its own, because hiprtc crashes on some inputs.
"""

import ctypes
import sys


def main(library, *options):
    rtc, program = ctypes.CDLL(library), ctypes.c_void_p()

    def result(kind):
        size = ctypes.c_size_t()
        getattr(rtc, f"hiprtcGet{kind}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(rtc, f"hiprtcGet{kind}")(program, buffer)
        return buffer.raw

    rtc.hiprtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"flowsim.cu", 0, None, None)
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    if rtc.hiprtcCompileProgram(program, len(options), words):
        sys.exit(result("ProgramLog").decode())
    sys.stdout.buffer.write(result("Code"))


if __name__ == "__main__":
    main(*sys.argv[1:])
