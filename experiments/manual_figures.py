"""The manual's figures of the built-in examples."""

import mfgfl
from experiments.reporting import options, save

# For each example: the name of a file, and its kind of figure.
FIGURES = {
    "clinics": {"rates": "rates", "overview": "overview"},
    "fedavg": {"clouds": "clouds"},
    "double_well": {"policy": "policy"},
}


def main() -> None:
    chosen = options(__doc__, seeds=1)
    sizes = {"particles": 500, "replicas": 100} if chosen.quick else {}
    for example, kinds in FIGURES.items():
        comparison = mfgfl.compare(mfgfl.solve(mfgfl.load_game(example)), **sizes)
        for name, kind in kinds.items():
            drawn = comparison if kind in ("overview", "clouds") else comparison.equilibrium
            save(drawn.plot(kind), chosen.figures, name, dpi=120)
        print(f"{example}: {comparison.verdict}")


if __name__ == "__main__":
    main()
