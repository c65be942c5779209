"""The programs `probe`, `select` and `occam`, put together from the packages' commands."""

from occam.command.job import add_job, new_app
from selection.features.kind import FEATURES

probe = new_app("Ask which encoder, layer and probe explain a linguistic property.")

select = new_app("Ask which columns of a table the data support.")
add_job(select, FEATURES)

occam = new_app("Choose between models by their evidence: fit, less an Occam penalty.")
occam.add_typer(probe, name="probe")
occam.add_typer(select, name="select")

if __name__ == "__main__":
    occam()
