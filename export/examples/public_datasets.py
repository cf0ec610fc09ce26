"""Build the example specs for the public data files in POCKETCARE_DATA."""

import sys

import pocketcare_export

from .cohorts import SPECS_DIRECTORY, get_public_data_path

DATA_FILE_NAMES = {
    "kenya_malaria": "kenya_malaria.csv.gz",
    "alicante": "alicante_cardiac_arrest.csv",
    "infarction": "infarction.csv.gz",
    "cardiotocography": "cardiotocography.csv",
    "maternal_risk": "maternal_risk.csv",
    "learners": "learners_2013.csv.gz",
    "mobile_game": "mobile_game_events.csv.gz",
}

if __name__ == "__main__":
    for name, path in [
        (name, get_public_data_path(DATA_FILE_NAMES[name]))
        for name in sys.argv[1:] or DATA_FILE_NAMES
    ]:
        print(f"\n{name}", flush=True)
        pocketcare_export.build(
            SPECS_DIRECTORY / f"{name}.toml", path, f"build/examples/{name}.pcare"
        )
