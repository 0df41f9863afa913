"""Events on their way to a sink: by hand through a Publisher, or as the run of a pipeline."""
