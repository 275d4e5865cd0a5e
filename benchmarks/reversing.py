"""The whole command, on 64 strings of 500 bits.

python benchmarks/reversing.py
"""

from measuring import command

if __name__ == "__main__":
    done = command("eval", "--model", "chomsky/reverse_string", "--sizes", 500, "--count", 64)
    print(f"{done.output}{done.cpu_seconds:.0f} s of processor time, {done.megabytes:.0f} MB")
