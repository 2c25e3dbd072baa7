"""What a log is good for: judging a policy, and fitting a better one."""
