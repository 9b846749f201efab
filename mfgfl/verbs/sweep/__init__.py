"""One run for each combination of settings, on local processes or a Dask cluster."""
