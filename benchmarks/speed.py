"""Both tables against JAX: training, and programs that are not MLPs.

pip install ".[jit,scipy]" jax torch && python benchmarks/speed.py [--others] [--avx2]
"""

import argparse

import processors
import programs
import training


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--others", action="store_true", help="other networks and programs")
    others = processors.parse(parser).others
    for benchmark in training, programs:
        benchmark.table(benchmark.OTHERS if others else benchmark.TABLE)
        print()


if __name__ == "__main__":
    main()
