"""Where runs are trained: in local processes, or as tasks on a Ray cluster."""
