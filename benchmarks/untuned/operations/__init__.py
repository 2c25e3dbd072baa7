"""Operations tasks in raw units, each with a simple rule, its optimum, and costs in `info`."""
