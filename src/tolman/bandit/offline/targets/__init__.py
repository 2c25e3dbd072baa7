"""The policy to be judged, from each way of giving one to what it would do in each row."""
